"""Links for iOS and macOS with zig's own linker, against a stub in place of Apple's SDK."""

import json

from torchferry.targets import Target
from torchferry.targets.libc import APPLE_SYSTEM_LIBRARY
from torchferry.toolchain import macho_edit, zig
from torchferry.toolchain.link import Link

# Packagers rewrite install names and add a signature, which needs room after the load commands.
_HEADER_PADDING = 4096

# The only way to make zig prefer a stub of ours to its own, which is for macOS alone.
_LIBC_PATHS = {
    "include_dir": "sdk/usr/include",
    "sys_include_dir": "sdk/usr/include",
    "cc_dir": "",
    "crt_dir": "sdk/usr/lib",
    "msvc_lib_dir": "",
    "kernel32_lib_dir": "",
    "darwin_sdk_dir": "sdk",
}


def link(job: Link) -> None:
    _write_sdk(job)
    stubs = _write_stubs(job)
    if job.entry:
        kind = ["build-exe", f"-fentry=_{job.entry}"]
    else:
        kind = ["build-lib", "-dynamic", "-install_name", f"@rpath/{job.output}"]
    zig.run(
        *kind,
        *("-target", _zig_target(job.target), "--libc", "libc.txt", "--name", "output"),
        *("--cache-dir", "zig-cache", "--global-cache-dir", "zig-cache"),
        *("-OReleaseFast", "-fstrip", "-fno-compiler-rt", "-dead_strip"),
        *("-headerpad", f"{_HEADER_PADDING:x}", f"-femit-bin={job.output}"),
        *job.objects,
        *stubs,
        folder=job.folder,
    )
    if job.export:
        path = job.folder / job.output
        image = bytearray(path.read_bytes())
        macho_edit.normalize(image, job.target, f"_{job.export}", job.output)
        path.write_bytes(image)


def _zig_target(target: Target) -> str:
    arch, (major, minor) = target.architecture.gnu_name, target.minimum_os
    return f"{arch}-{target.os}.{major}.{minor}" + ("-simulator" if target.simulator else "")


def _write_sdk(job: Link) -> None:
    target, sdk = job.target, job.folder / "sdk"
    (sdk / "usr" / "include").mkdir(parents=True)
    (sdk / "usr" / "lib").mkdir()
    major, minor = target.apple.sdk_version
    (sdk / "SDKSettings.json").write_text(json.dumps({"Version": f"{major}.{minor}"}))
    paths = "".join(f"{key}={value}\n" for key, value in _LIBC_PATHS.items())
    (job.folder / "libc.txt").write_bytes(paths.encode())


def _write_stubs(job: Link) -> list[str]:
    """Returns those that zig has to be told of: all but libSystem's."""
    target, named = job.target, []
    platform = f"{target.arch}-{target.os}" + ("-simulator" if target.simulator else "")
    for library, functions in job.imports.items():
        is_system = library == APPLE_SYSTEM_LIBRARY
        symbols = [*["dyld_stub_binder"] * is_system, *(f"_{name}" for name in functions)]
        stub = [
            "--- !tapi-tbd",
            "tbd-version: 4",
            f"targets: [ {platform} ]",
            f"install-name: '{library}'",
            f"current-version: {1281 if is_system else 1}",
            "exports:",
            f"  - targets: [ {platform} ]",
            f"    symbols: [ {', '.join(symbols)} ]",
            "...\n",
        ]
        name = library.rpartition("/")[2].partition(".")[0].removeprefix("lib")
        (job.folder / "sdk" / "usr" / "lib" / f"lib{name}.tbd").write_bytes(
            "\n".join(stub).encode()
        )
        named += [f"-l{name}"] * (not is_system)
    return ["-Lsdk/usr/lib", *named] if named else []

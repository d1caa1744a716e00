"""Does with an XCFramework what Xcode would, with LLVM's tools, and runs the result."""

import plistlib
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tests.support import ROOT, needs
from tests.support.needs import runner_or_skip
from tests.support.platforms import IDLE_SESSION
from torchferry.emulate import Call
from torchferry.runtime import RUNTIME
from torchferry.runtime.modules import collect
from torchferry.targets import TARGETS, Target
from torchferry.targets.libc import APPLE_SYSTEM_LIBRARY

PROGRAMS = ROOT / "tests/packages/xcframework"


def llvm(tool: str, *arguments: object) -> str:
    """The tool's output. A warning is a failure."""
    program = needs.tool(f"{tool}-19")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


def find_slice(package: Path, form: str, target: Target) -> tuple[Path, dict]:
    """The folder of the slice that Xcode would choose, and its entry in Info.plist."""
    pattern = {"dynamic": "*_torchferry.xcframework", "static": "*_static.xcframework"}[form]
    (xcframework,) = package.glob(pattern)
    (entry,) = (
        each
        for each in plistlib.loads((xcframework / "Info.plist").read_bytes())["AvailableLibraries"]
        if each["SupportedPlatform"] == target.os
        and (each.get("SupportedPlatformVariant") == "simulator") == target.simulator
        and target.arch in each["SupportedArchitectures"]
    )
    return xcframework / entry["LibraryIdentifier"], entry


def thin_binary(package: Path, form: str, target: Target, out: Path) -> Path:
    folder, entry = find_slice(package, form, target)
    binary = folder / entry["BinaryPath"]
    if len(entry["SupportedArchitectures"]) == 1:
        return binary
    llvm("llvm-lipo", binary, "-thin", target.arch, "-output", out)
    return out


def compile_object(
    source: Path, packages: Sequence[Path], form: str, target: Target, folder: Path, *flags: object
) -> Path:
    search = []
    for package in packages:
        part, entry = find_slice(package, form, target)
        search += ["-F", part] if form == "dynamic" else ["-I", part / entry["HeadersPath"]]
    out = folder / f"{source.stem}.o"
    llvm(
        *("clang", f"--target={target.triple}", "-ffreestanding", "-nostdlibinc", "-O1"),
        *("-fno-stack-protector", "-Wall", "-Werror", "-Wquoted-include-in-framework-header"),
        *(*search, *flags, "-c", source, "-o", out),
    )
    return out


def link_app(
    sources: Sequence[Path],
    packages: Sequence[Path],
    form: str,
    target: Target,
    folder: Path,
    *flags: object,
) -> Path:
    """An executable, against a libSystem that has only the functions on our allow-list."""
    platform = target.os + "-simulator" * target.simulator
    symbols = [f"_{name}" for name in target.libc.imports[APPLE_SYSTEM_LIBRARY]]
    (folder / "libSystem.tbd").write_text(
        f"--- !tapi-tbd\ntbd-version: 4\ntargets: [ {target.arch}-{platform} ]\n"
        f"install-name: '{APPLE_SYSTEM_LIBRARY}'\nexports:\n"
        f"  - targets: [ {target.arch}-{platform} ]\n"
        f"    symbols: [ dyld_stub_binder, {', '.join(symbols)} ]\n...\n"
    )
    for name, text in {"torchferry.h": collect(RUNTIME)["torchferry.h"], **IDLE_SESSION}.items():
        (folder / name).write_text(text)
    inputs: list[object] = [
        compile_object(each, packages, form, target, folder, "-I", each.parent / "include")
        for each in sources
    ]
    inputs.append(compile_object(PROGRAMS / "harness.c", [], form, target, folder, "-I", folder))
    for package in packages:
        part, entry = find_slice(package, form, target)
        library = part / entry["LibraryPath"]
        inputs += ["-F", part, "-framework", library.stem] if form == "dynamic" else [library]
    floor = ".".join(map(str, target.minimum_os))
    llvm(
        *("ld64.lld", "-arch", target.arch, "-platform_version", platform, floor, floor),
        *("-dead_strip", "-no_fixup_chains", "-L", folder, "-lSystem"),
        *(*inputs, *flags, "-o", folder / "app"),
    )
    return folder / "app"


def run_program(
    source: str, packages: Sequence[Path], given: bytes = b"", target: str = "macos-x86_64"
) -> bytes:
    """Link C with the packages' static archives, and run it in our Mach-O loader.

    `source` defines `int64_t program(const void *given, void *result, tf_error *error)`, which
    returns the count of bytes written, up to 1 MB, or -1 to raise InputError with the message.
    """
    chosen = TARGETS[target]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "program.c").write_text(source, "utf-8")
        # The loader wants one export, and addresses that start at zero.
        flags = ("-exported_symbol", "_app_api", "-pagezero_size", "0")
        app = link_app([folder / "program.c"], packages, "static", chosen, folder, *flags)
        call = Call("program", [np.frombuffer(given, np.uint8)])
        return runner_or_skip(chosen).run(app, "app", [call]).outputs[0][0].tobytes()

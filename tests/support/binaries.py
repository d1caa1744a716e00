"""Small libraries from real linkers, and the packages around them."""

import base64
import hashlib
import plistlib
import struct
import subprocess
import tempfile
import zipfile
from functools import cache
from pathlib import Path

from tests.support.needs import tool
from torchferry.doctor import Options, audit
from torchferry.targets import TARGETS
from torchferry.toolchain import zig
from torchferry.toolchain.compiler import assemble

HOMEBREW_OPENMP = "/opt/homebrew/opt/libomp/lib/libomp.dylib"


@cache
def library(target, name, exports="", imports="", needs=(), flags="", text=""):
    """`name` is what it calls itself; `needs` are the bytes of the libraries that it links to.

    On Windows they are each a DLL's name, followed by the lines of its export definition.
    An import that ends in "?" is weak. `text` is more assembly.
    """
    target = TARGETS[target]
    mark, word = "_" * (target.format == "macho"), ".long" if target.arch == "armv7" else ".quad"
    lines = [
        ".text",
        "nop",
        *(f".globl {mark}{each}\n{mark}{each}: nop" for each in exports.split()),
    ]
    lines += [".data", ".p2align 3"]
    for each in imports.split():
        if each.endswith("?"):
            lines.append(f"{'.weak_reference' if mark else '.weak'} {mark}{each[:-1]}")
        lines.append(f"{word} {mark}{each.removesuffix('?')}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "code.o").write_bytes(_assembled(target, "\n".join([*lines, text, ""])))
        inputs = [f"input{index}" for index in range(len(needs))]
        for file, content in zip(inputs, needs, strict=True):
            if target.format == "pe":
                _import_library(folder, file, content)
            else:
                (folder / file).write_bytes(content)
        link = {"macho": _link_macho, "elf": _link_elf, "pe": _link_pe}[target.format]
        link(target, folder, name, exports.split(), ["code.o", *flags.split(), *inputs])
        return (folder / "out").read_bytes()


@cache
def _assembled(target, text):
    with tempfile.TemporaryDirectory() as scratch:
        return (Path(scratch) / assemble("code", text, target, Path(scratch))).read_bytes()


def _link_macho(target, folder, name, exports, arguments):
    """With lld, which follows Apple's linker more closely than zig's own does."""
    platform = target.os + "-simulator" * target.simulator
    version = ["-platform_version", platform, ".".join(map(str, target.minimum_os)), "18.0"]
    is_library = not {"-execute", "-bundle"} & set(arguments)
    command = [
        *(tool("ld64.lld-19"), "--threads=1", "-arch", target.arch, "-o", "out"),
        *(version if "-platform_version" not in arguments else ()),
        *(("-dylib", "-install_name", name) if is_library else ()),
        *(("-headerpad", "400") if "-headerpad" not in arguments else ()),
    ]
    done = subprocess.run([*command, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def _link_elf(target, folder, name, exports, arguments):
    for version in ("V1", "V2", "GLIBC_2.34", "LIBC"):
        (folder / f"{version}.map").write_text(f"{version} {{ global: *; }};")
    page = ("-z", f"max-page-size={target.page_size}")
    options = ("--threads=1", "-shared", "-soname", name, *page)
    zig.run("ld.lld", *options, *arguments, "-o", "out", folder=folder)


def _link_pe(target, folder, name, exports, arguments):
    options = ("-dll", "-noentry", "-nodefaultlib", "-noimplib", "-out:out.dll")
    zig.run("lld-link", *options, *(f"-export:{e}" for e in exports), *arguments, folder=folder)
    (folder / "out.dll").rename(folder / "out")


def _import_library(folder, file, definition):
    dll, *exports = definition.split(",")
    (folder / "dll.def").write_text("\n".join([f"LIBRARY {dll}", "EXPORTS", *exports]))
    zig.run("dlltool", "-m", "i386:x86-64", "-d", "dll.def", "-l", file, folder=folder)


def universal(*parts):
    """What lipo makes of them."""
    with tempfile.TemporaryDirectory() as scratch:
        files = folder_of(Path(scratch), dict(enumerate(parts)))
        inputs = [str(index) for index in range(len(parts))]
        subprocess.run(
            [tool("llvm-lipo-19"), "-create", *inputs, "-output", "fat"], cwd=files, check=True
        )
        return (files / "fat").read_bytes()


def folder_of(folder, files):
    for name, content in files.items():
        (folder / str(name)).parent.mkdir(parents=True, exist_ok=True)
        (folder / str(name)).write_bytes(content)
    return folder


def zip_of(path, files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def record_row(name, content):
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def wheel_of(folder, tag, files, requires="", python="py3-none", lost=()):
    """`lost` are files that its RECORD lists, and that it does not hold."""
    files = {
        **files,
        "pkg-1.dist-info/WHEEL": f"Wheel-Version: 1.0\nTag: {python}-{tag}\n".encode(),
        "pkg-1.dist-info/METADATA": b"Metadata-Version: 2.1\nName: pkg\nVersion: 1\n"
        + f"Requires-Dist: {requires}\n".encode() * bool(requires),
    }
    rows = [record_row(*each) for each in {**files, **dict.fromkeys(lost, b"")}.items()]
    files["pkg-1.dist-info/RECORD"] = "".join([*rows, "pkg-1.dist-info/RECORD,,\n"]).encode()
    return zip_of(folder / f"pkg-1-{python}-{tag}.whl", files)


def framework(name, binary, folder="Frameworks/", **info):
    plist = plistlib.dumps({"CFBundleExecutable": name, **info}, fmt=plistlib.FMT_BINARY)
    start = f"{folder}{name}.framework"
    return {f"{start}/{name}": binary, f"{start}/Info.plist": plist}


def ios_library(name, exports="", target="ios-arm64", **more):
    return library(target, f"@rpath/{name}.framework/{name}", exports, **more)


def ipa_of(folder, files, needs=()):
    """An unsigned app for iOS 12, whose program links to `needs`."""
    flags = "-execute -rpath @executable_path/Frameworks"
    app = {
        "Runner": library("ios-arm64", "Runner", "main", needs=needs, flags=flags),
        "Info.plist": plistlib.dumps({"CFBundleExecutable": "Runner", "MinimumOSVersion": "12.0"}),
        **files,
    }
    return zip_of(folder / "app.ipa", {f"Payload/Runner.app/{k}": v for k, v in app.items()})


def compiled_manifest(minimum_api=24, extracts=True):
    """Android's binary XML, cut down to the two attributes. aapt's own is in manifest.bin."""

    def element(index, kind, value):
        attribute = struct.pack("<iIiHBBI", -1, index, -1, 8, 0, kind, value)
        return (
            struct.pack("<HHIIiiI6H", 0x102, 16, 56, 1, -1, -1, 2, 20, 20, 1, 0, 0, 0) + attribute
        )

    body = struct.pack("<HHIII", 0x180, 8, 16, 0x0101020C, 0x010104EA)
    body += element(0, 0x10, minimum_api) + element(1, 0x12, 0xFFFFFFFF * extracts)
    return struct.pack("<HHI", 3, 8, 8 + len(body)) + body


def apk_of(folder, files, **manifest):
    return zip_of(
        folder / "app.apk", {"AndroidManifest.xml": compiled_manifest(**manifest), **files}
    )


def findings(path, *targets, **options):
    """The errors and warnings."""
    found = audit([path], Options(targets=targets, **options)).findings
    return [each for each in found if each.severity != "note"]


def verdicts(path, *targets, **options):
    return sorted({f"{f.severity} {f.rule}" for f in findings(path, *targets, **options)})


def only(path, *targets, **options):
    """The one finding, as a line."""
    (found,) = findings(path, *targets, **options)
    return f"{found.severity} {found.rule} {found.file}: {found.message} {found.fix}"


_EXPORTS, IMPORTS = "run run_all rest", "first second"


def linked(target, name, flags=""):
    if target.startswith("windows"):
        return library(target, "a", _EXPORTS, IMPORTS, (f"{name},first,second",))
    versioned = "--version-script V1.map" * name.endswith(".so")
    other = library(target, name, IMPORTS, flags=versioned)
    return library(target, "a", _EXPORTS, IMPORTS, (other,), f"{flags} {versioned}")


SAMPLES = {
    "opcodes": ("macos-arm64", HOMEBREW_OPENMP, "-no_fixup_chains -rpath @loader_path"),
    "chains": ("ios-arm64", "@rpath/libb.dylib", "-fixup_chains"),
    "elf64": ("linux-x86_64", "libb.so", "-rpath $ORIGIN --build-id --hash-style=gnu"),
    "elf32": ("android-armv7", "libb.so", "--hash-style=sysv"),
    "pe": ("windows-x86_64", "b.dll"),
}

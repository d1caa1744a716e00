"""The libraries that a system has by itself, and those of the interpreter that loads a package."""

import re
from functools import cache

from torchferry.doctor.platforms import Platform
from torchferry.formats.image import uleb
from torchferry.toolchain import zig

ANDROID_LIBRARIES = {
    f"lib{name}.so": level
    for level, names in {
        1: "c m dl z log android jnigraphics stdc++ EGL GLESv1_CM GLESv2 OpenSLES OpenMAXAL",
        21: "GLESv3 mediandk RS",
        24: "camera2ndk vulkan",
        26: "aaudio nativewindow sync",
        27: "neuralnetworks",
        29: "amidi binder_ndk",
        31: "icu nativehelper",
    }.items()
    for name in names.split()
}
"""All that an app may use, each with the API level that brought it."""
_C_RUNTIME = (
    r"lib(c|m)\.so\.6|libdl\.so\.2|libpthread\.so\.0|lib(rt|util|anl|nsl|mvec|gcc_s|atomic)\.so\.1"
    r"|libresolv\.so\.2|libstdc\+\+\.so\.6|ld(64|-linux[\w-]*)\.so\.\d"
)
_MUSL = r"libc\.so|(libc\.musl|ld-musl)-\w+\.so\.1"
# What the manylinux and musllinux standards let a wheel take from the distribution.
_LINUX = {
    "linux": rf"{_C_RUNTIME}|lib(z|expat|GL|Xrender)\.so\.1|lib(X11|Xext|ICE|SM)\.so\.6"
    r"|lib(glib|gobject|gthread)-2\.0\.so\.0",
    "linux-musl": rf"{_MUSL}|libz\.so\.1",
}
_APPLE = (
    r"(/usr/lib|/System/(Library|iOSSupport|Cryptexes))/.*"
    # dyld falls back on /usr/lib for these.
    r"|@rpath/lib(swift[A-Z_]\w*|c\+\+(abi)?\.1|z\.1|System\.B)\.dylib"
)
_INTERPRETERS = (
    r"(@\w+/(.*/)?)?(libpython3[\w.]*|Python3?\.framework/.*)|(?i:python3\w*\.dll)|libpypy[\w.-]*"
    r"|(.*/R\.framework/.*/)?(lib)?R(blas|lapack)?\.(so|dylib|dll)|libjvm\.so|(?i:jvm\.dll)"
    r"|.*/R\.framework/(.*/)?Resources/lib/[^/]+"  # R for macOS brings Fortran's and OpenMP's
)
_VISUAL_C = r"(?i)(msvcp|vcruntime|vcomp|vcamp|concrt|vccorlib|mfcm?)1[1-4]0\w*\.dll"
_DRIVERS = r"(?i)(lib)?(cuda|nvidia-\w+|nvcuda|nvml|OpenCL|vulkan(-1)?|ze_loader|amdhip64)\..*"

# Where an ELF import has no version, only its name tells which system library may hold it.
_RESERVED = r"__\w+|_[A-Y]\w+"
_STANDARD_CPP = r"_Z([A-Z]*(S[a-z]|9__gnu_cxx|10__cxxabiv1)|n[wa]|d[la]|T[IS]P?K?D?[a-z]$).*"
_EXPORTS = {
    rf"{_C_RUNTIME}|{_MUSL}|lib(m|dl)\.so": r"android_\w+|[gs]etprogname|funopen\w*|issetugid",
    r"liblog\.so": _RESERVED,
    r"libstdc\+\+\.so": _STANDARD_CPP,
    r"libz\.so(\.1)?": r"(inflate|deflate|gz|crc32|adler32|(un)?compress|z[A-Zl]|get_crc)\w*",
    r"lib(android|jnigraphics|mediandk|nativewindow)\.so": r"A\w+|android_\w+",
    r"libpython.*|libpypy.*": r"_?Py\w+",
}


def is_system_library(name: str, platform: Platform) -> bool:
    if platform.os == "android":
        return re.sub(r"^/system/lib(64)?/", "", name) in ANDROID_LIBRARIES
    if platform.os == "windows":
        name = name.lower()
        return name.startswith(("api-ms-", "ext-ms-")) or name.partition(".")[0] in _windows_dlls()
    return bool(re.fullmatch(_LINUX.get(platform.system, _APPLE), name))


def is_interpreter(name: str) -> bool:
    """Python's, R's or Java's own library, which the process has loaded already."""
    return bool(re.fullmatch(_INTERPRETERS, name))


def is_visual_c_runtime(name: str) -> bool:
    return bool(re.fullmatch(_VISUAL_C, name))


def is_driver(name: str) -> bool:
    return bool(re.fullmatch(_DRIVERS, name))


def may_export(library: str, symbol: str) -> bool:
    """For an ELF library of the system or the interpreter, whose file we do not have."""
    known = (names for pattern, names in _EXPORTS.items() if re.fullmatch(pattern, library))
    return bool(re.fullmatch(next(known, r"(?!_Z).*"), symbol))


def is_in_every_process(symbol: str, platform: Platform) -> bool:
    """Whether an ELF library may find it without linking to anything."""
    others = [_STANDARD_CPP, r"_?Py\w+"] if platform.os == "linux" else []
    return symbol in c_library_symbols() or bool(
        re.fullmatch("|".join([_RESERVED, *others]), symbol)
    )


@cache
def _windows_dlls() -> frozenset[str]:
    """zig carries MinGW's description of each DLL of Windows, and of some runtimes."""
    files = (zig.FOLDER / "lib/libc/mingw").glob("lib*/*.def*")
    names = {file.name.lower().partition(".")[0] for file in files}
    return frozenset(name for name in names if not is_visual_c_runtime(f"{name}.dll"))


@cache
def c_library_symbols() -> frozenset[str]:
    """glibc's, from zig's table of them. musl and Android's C library have few others."""
    table = (zig.FOLDER / "lib/libc/glibc/abilists").read_bytes()

    def after_names(at: int) -> int:
        count, at = table[at], at + 1
        for _ in range(count):
            at = table.index(0, at) + 1
        return at

    at = after_names(0)  # libraries
    at = after_names(at + 1 + 3 * table[at])  # versions, then targets
    names = set()
    for numbers in (1, 2):  # a function has a set of targets, and a variable a size as well
        count, at, is_new = int.from_bytes(table[at : at + 2], "little"), at + 2, True
        for _ in range(count):
            if is_new:
                end = table.index(0, at)
                names.add(table[at:end].decode())
                at = end + 1
            for _ in range(numbers):
                _, at = uleb(table, at)
            is_new, at = table[at] >= 0x80, at + 1  # the library; its top bit ends the symbol
            while table[at] < 0x80:  # the versions, likewise
                at += 1
            at += 1
    return frozenset(names)

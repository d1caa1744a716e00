"""The platforms that torchferry builds for, as data."""

import difflib
import platform
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from torchferry.errors import UsageError

Imports = Mapping[str, tuple[str, ...]]
"""C functions, by the system library that holds them."""


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str
    os: Literal["ios", "android", "macos", "linux", "windows"]
    arch: Literal["arm64", "armv7", "x86_64"]
    triple: str
    """What clang calls the target."""
    cpu: str
    """The oldest processor that must run the code, as clang calls it."""
    minimum_os: tuple[int, ...]
    """The oldest system: its version, its API level on Android, its glibc on Linux."""
    wheel_tag: str
    floor: str
    evidence: str
    """How the test suite runs this target on x86-64 Linux."""
    simulator: bool = False

    @property
    def group(self) -> str:
        return self.os

    @property
    def format(self) -> Literal["macho", "elf", "pe"]:
        if self.os in ("ios", "macos"):
            return "macho"
        return "pe" if self.os == "windows" else "elf"

    @property
    def page_size(self) -> int:
        """The largest page that the system may use, and so the alignment of segments."""
        if self.os == "android":
            return 16384
        if self.arch == "x86_64" or self.os == "windows":
            return 4096
        return 65536 if self.os == "linux" else 16384

    @property
    def is_apple_device(self) -> bool:
        """Whether the App Store encrypts the code, which the app's build signs."""
        return self.os == "ios" and not self.simulator

    @property
    def needs_signature(self) -> bool:
        """A Mac with an Arm processor runs no unsigned code, not even in a simulator."""
        return self.format == "macho" and self.arch == "arm64" and not self.is_apple_device

    def library_file(self, name: str) -> str:
        stem = library_stem(name)
        files = {"macho": f"lib{stem}.dylib", "elf": f"lib{stem}.so", "pe": f"{stem}.dll"}
        return files[self.format]


def library_stem(name: str) -> str:
    """An app keeps all its libraries in one folder, where "libm.so" or "liblog.so" is taken."""
    return f"{name}_torchferry"


_ROWS = (
    Target(
        name="ios-arm64",
        os="ios",
        arch="arm64",
        triple="arm64-apple-ios12.0",
        cpu="apple-a7",
        minimum_os=(12, 0),
        wheel_tag="ios_13_0_arm64_iphoneos",
        floor="iOS 12",
        evidence="run under emulation (qemu, our Mach-O loader)",
    ),
    Target(
        name="ios-sim-arm64",
        os="ios",
        arch="arm64",
        triple="arm64-apple-ios14.0-simulator",
        cpu="apple-a7",
        minimum_os=(14, 0),
        wheel_tag="ios_13_0_arm64_iphonesimulator",
        floor="iOS 14 simulator",
        evidence="run under emulation (qemu, our Mach-O loader)",
        simulator=True,
    ),
    Target(
        name="ios-sim-x86_64",
        os="ios",
        arch="x86_64",
        triple="x86_64-apple-ios12.0-simulator",
        cpu="core2",
        minimum_os=(12, 0),
        wheel_tag="ios_13_0_x86_64_iphonesimulator",
        floor="iOS 12 simulator",
        evidence="run under emulation (our Mach-O loader)",
        simulator=True,
    ),
    Target(
        name="android-arm64",
        os="android",
        arch="arm64",
        triple="aarch64-linux-android24",
        cpu="generic",
        minimum_os=(24,),
        wheel_tag="android_24_arm64_v8a",
        floor="API 24, 16 KB pages",
        evidence="run under emulation (qemu, glibc in place of bionic)",
    ),
    Target(
        name="android-x86_64",
        os="android",
        arch="x86_64",
        triple="x86_64-linux-android24",
        cpu="x86-64",
        minimum_os=(24,),
        wheel_tag="android_24_x86_64",
        floor="API 24, 16 KB pages",
        evidence="run under emulation (glibc in place of bionic)",
    ),
    Target(
        name="android-armv7",
        os="android",
        arch="armv7",
        triple="thumbv7a-linux-androideabi24",
        cpu="generic",
        minimum_os=(24,),
        wheel_tag="android_24_armeabi_v7a",
        floor="API 24, NEON",
        evidence="run under emulation (qemu, glibc in place of bionic)",
    ),
    Target(
        name="macos-arm64",
        os="macos",
        arch="arm64",
        triple="arm64-apple-macos11.0",
        cpu="apple-m1",
        minimum_os=(11, 0),
        wheel_tag="macosx_11_0_arm64",
        floor="macOS 11",
        evidence="run under emulation (qemu, our Mach-O loader)",
    ),
    Target(
        name="macos-x86_64",
        os="macos",
        arch="x86_64",
        triple="x86_64-apple-macos10.15",
        cpu="core2",
        minimum_os=(10, 15),
        wheel_tag="macosx_10_15_x86_64",
        floor="macOS 10.15",
        evidence="run under emulation (our Mach-O loader)",
    ),
    Target(
        name="linux-x86_64",
        os="linux",
        arch="x86_64",
        triple="x86_64-linux-gnu",
        cpu="x86-64",
        minimum_os=(2, 17),
        wheel_tag="manylinux2014_x86_64",
        floor="manylinux2014 (glibc 2.17)",
        evidence="run natively",
    ),
    Target(
        name="linux-arm64",
        os="linux",
        arch="arm64",
        triple="aarch64-linux-gnu",
        cpu="generic",
        minimum_os=(2, 17),
        wheel_tag="manylinux2014_aarch64",
        floor="manylinux2014 (glibc 2.17)",
        evidence="run under emulation (qemu)",
    ),
    Target(
        name="windows-x86_64",
        os="windows",
        arch="x86_64",
        triple="x86_64-windows-gnu",
        cpu="x86-64",
        minimum_os=(10, 0),
        wheel_tag="win_amd64",
        floor="Windows 10",
        evidence="run under emulation (wine)",
    ),
    Target(
        name="windows-arm64",
        os="windows",
        arch="arm64",
        triple="aarch64-windows-gnu",
        cpu="generic",
        minimum_os=(10, 0),
        wheel_tag="win_arm64",
        floor="Windows 10",
        evidence="run under emulation (qemu, our PE loader)",
    ),
)

TARGETS: dict[str, Target] = {target.name: target for target in _ROWS}

_HOST_SYSTEMS = {"linux": "linux", "darwin": "macos", "win32": "windows"}
_HOST_ARCHES = {"x86_64": "x86_64", "amd64": "x86_64", "arm64": "arm64", "aarch64": "arm64"}


def host() -> Target:
    """The target that this machine runs natively."""
    machine = platform.machine()
    name = f"{_HOST_SYSTEMS.get(sys.platform)}-{_HOST_ARCHES.get(machine.lower())}"
    if name not in TARGETS:
        raise UsageError(
            f"this machine ({sys.platform}, {machine}) is not a target: "
            "torchferry runs on Linux, macOS and Windows, on x86-64 or arm64"
        )
    return TARGETS[name]


def resolve(names: str | Iterable[str]) -> list[Target]:
    """The targets meant by target names, group names, "host" and "all", each once, in order."""
    asked = [names] if isinstance(names, str) else list(names or ())
    if not asked:
        raise UsageError(f"no target was given; choose from {', '.join(_choices())}")
    return list(dict.fromkeys(target for name in asked for target in _expand(name)))


def _choices() -> list[str]:
    return ["host", "all", *dict.fromkeys(target.group for target in _ROWS), *TARGETS]


def _expand(name: str) -> list[Target]:
    if name == "host":
        return [host()]
    found = [target for target in _ROWS if name in ("all", target.name, target.group)]
    if found:
        return found
    close = difflib.get_close_matches(str(name).lower(), _choices(), n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise UsageError(f"unknown target {name!r}.{hint} Choose from {', '.join(_choices())}")


# What a library may import. The linker's stubs are made from these, and so is the allow-list.

_MATHS = (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "atan2"),
    *("cos", "cosh", "sin", "sinh", "tan", "tanh"),
    *("exp", "expm1", "log", "log1p", "log2", "log10", "erf", "erfc", "fmod", "pow"),
    # Calls on x86-64 and 32-bit Arm only, whose baselines have no rounding instruction.
    *("floor", "floorf", "ceil", "ceilf", "trunc", "truncf", "rint", "rintf"),
)
_POSIX = (
    *("memcpy", "memmove", "memset", "mmap", "munmap", "open", "close", "lseek"),
    *("fcntl", "clock_gettime", "getpid", "sched_yield"),
)
_PTHREAD = (
    *("pthread_create", "pthread_join"),
    *(f"pthread_mutex_{verb}" for verb in ("init", "destroy", "lock", "unlock")),
    *(f"pthread_cond_{verb}" for verb in ("init", "destroy", "wait", "timedwait", "broadcast")),
)
_KERNEL32 = (
    *("VirtualAlloc", "VirtualFree", "AcquireSRWLockExclusive", "ReleaseSRWLockExclusive"),
    *("SleepConditionVariableSRW", "WakeAllConditionVariable", "CreateThread"),
    *("WaitForSingleObject", "SwitchToThread", "GetActiveProcessorCount", "GetCurrentProcessId"),
    *("IsProcessorFeaturePresent", "GetSystemTimeAsFileTime"),
    *("DuplicateHandle", "GetFileInformationByHandleEx"),
    *("MultiByteToWideChar", "CreateFileW", "CloseHandle", "GetFileSizeEx"),
    *("CreateFileMappingW", "MapViewOfFile", "UnmapViewOfFile"),
)
APPLE_SYSTEM_LIBRARY = "/usr/lib/libSystem.B.dylib"
DLFCN = ("dlopen", "dlsym", "dlerror")


def system_imports(target: Target) -> dict[str, tuple[str, ...]]:
    """The C functions that a library may call, by the system library that holds them."""
    if target.format == "macho":
        # The compiler turns a memset of zeros into bzero, which it spells differently on x86-64.
        bzero = "bzero" if target.arch == "arm64" else "__bzero"
        own = ("sysconf", "sysctlbyname", "arc4random_buf", "kqueue", "kevent", bzero)
        return {APPLE_SYSTEM_LIBRARY: (*_POSIX, *own, *_PTHREAD, *_MATHS)}
    libc: tuple[str, ...] = (*_POSIX, "read", "syscall", "sched_getaffinity")
    libc += ("getauxval",) * (target.arch == "arm64")
    if target.arch == "armv7":
        libc = tuple(f"{name}64" if name in ("mmap", "lseek") else name for name in libc)
    if target.os == "android":
        return {"libm.so": _MATHS, "libc.so": (*libc, *_PTHREAD)}
    if target.os == "linux":
        return {
            "libm.so.6": _MATHS,
            "libpthread.so.0": _PTHREAD,
            "libc.so.6": libc,
        }
    return {
        "KERNEL32.dll": _KERNEL32,
        "api-ms-win-crt-math-l1-1-0.dll": _MATHS,
        "api-ms-win-crt-string-l1-1-0.dll": ("memset",),
        "api-ms-win-crt-utility-l1-1-0.dll": ("rand_s",),
        "api-ms-win-crt-private-l1-1-0.dll": ("memcpy", "memmove"),
    }


def system_imports_with(target: Target, added: Imports | None) -> dict[str, tuple[str, ...]]:
    imports = system_imports(target)
    for library, functions in (added or {}).items():
        imports[library] = (*imports.get(library, ()), *functions)
    return imports


def loader_imports(target: Target) -> Imports:
    """What it takes to find and load another library at run time."""
    if target.format == "macho":
        return {APPLE_SYSTEM_LIBRARY: (*DLFCN, "getenv")}
    if target.os == "android":
        return {"libdl.so": DLFCN, "libc.so": ("getenv",)}
    if target.os == "linux":
        return {"libdl.so.2": DLFCN, "libc.so.6": ("getenv",)}
    loading = ("LoadLibraryExW", "GetProcAddress", "GetLastError")
    return {"KERNEL32.dll": (*loading, "GetEnvironmentVariableW", "WideCharToMultiByte")}


def framework(target: Target, name: str) -> str:
    """On macOS the binary is in a folder for the version."""
    version = "Versions/A/" if target.os == "macos" else ""
    return f"/System/Library/Frameworks/{name}.framework/{version}{name}"


def symbol_version(target: Target, function: str) -> str:
    """The version of a system function that an ELF library binds to."""
    if target.os == "android":
        return "LIBC"
    if target.arch == "arm64" or function == "clock_gettime":
        return "GLIBC_2.17"
    if target.arch == "armv7":
        return "GLIBC_2.4"
    if function.startswith("pthread_cond_"):
        return "GLIBC_2.3.2"
    return {"memcpy": "GLIBC_2.14", "sched_getaffinity": "GLIBC_2.3.4"}.get(function, "GLIBC_2.2.5")


def apple_platform(target: Target) -> int:
    """The number by which a Mach-O header tells macOS, iOS and the iOS simulator apart."""
    if target.os == "macos":
        return 1
    return 7 if target.simulator else 2

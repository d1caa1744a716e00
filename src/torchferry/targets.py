"""The platforms that torchferry builds for, as data.

No field has a default, so a new row must say all that the toolchain, the doctor, the runners and
the packages ask of it.
"""

import difflib
import platform
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from torchferry.errors import UsageError

Imports = Mapping[str, tuple[str, ...]]
"""C functions, by the system library that holds them."""
_Row = TypeVar("_Row")


@dataclass(frozen=True, kw_only=True)
class ObjectFormat:
    name: str
    """The key of its linker in `toolchain` and of its checks in `doctor`."""
    library_file: str
    wheel_library_file: str
    flags: tuple[str, ...]
    symbol_prefix: str
    hide_directive: str
    weights_section: str
    weights_alignment: int
    """As a power of two."""


@dataclass(frozen=True, kw_only=True)
class Architecture:
    name: str
    flags: tuple[str, ...]
    """For clang. "{cpu}" stands for the target's."""
    gnu_triple: str
    """Of glibc on it. The first word is also what qemu and zig call the architecture."""
    dynamic_linker: str
    debian_name: str

    @property
    def gnu_name(self) -> str:
        return self.gnu_triple.partition("-")[0]


@dataclass(frozen=True, kw_only=True)
class ApplePlatform:
    number: int
    """In a Mach-O header."""
    sdk: str
    sdk_version: tuple[int, int]
    swift_name: str
    pod_name: str
    deployment_target: str
    """The binaries load on older systems, but Xcode 27 builds no package that declares less."""
    minimum_os_key: str
    """In an Info.plist."""
    version_folder: str
    """Where a framework keeps its binary."""
    is_simulator: bool
    is_device: bool
    """Whether the App Store encrypts the code, which the app's build signs."""


@dataclass(frozen=True, kw_only=True)
class System:
    name: str
    """The group, then any variant whose code does not mix with it: "ios-sim"."""
    format: ObjectFormat
    is_mobile: bool
    """Nothing is compiled there: torchferry does not run, and only wheels are installed."""
    python_names: tuple[str, str, str]
    """os.name, sys.platform and platform.system()."""
    apple: ApplePlatform | None


@dataclass(frozen=True, kw_only=True)
class Libc:
    """What a library may call. The linker's stubs are made from it, and so is the allow-list."""

    imports: Imports = field(hash=False)
    loader_imports: Imports = field(hash=False)
    """What it also takes to find and load another library at run time."""
    version: str | None
    """Of its symbols, if the format has versions."""
    newer_symbols: Mapping[str, str] = field(hash=False)

    def symbol_version(self, function: str) -> str | None:
        return self.newer_symbols.get(function, self.version)


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str
    system: System
    architecture: Architecture
    libc: Libc
    triple: str
    """What clang calls the target."""
    cpu: str
    """The oldest processor that must run the code, as clang calls it."""
    minimum_os: tuple[int, ...]
    """The oldest system: its version, its API level on Android, its glibc on Linux."""
    page_size: int
    """The largest page that the system may use, and so the alignment of segments."""
    wheel_tag: str
    python_machine: str
    """What platform.machine() says there."""
    runner: str
    """How Linux runs it: a key of `emulate.runners.RUNNERS`."""
    qemu_cpu: str
    """On Arm, one with no optional feature, unless every machine of the target is newer."""
    floor: str
    evidence: str
    """How the test suite runs this target on x86-64 Linux."""

    @property
    def os(self) -> str:
        """Also the name of its group of targets."""
        return self.system.name.partition("-")[0]

    @property
    def group(self) -> str:
        return self.os

    @property
    def arch(self) -> str:
        return self.architecture.name

    @property
    def format(self) -> str:
        return self.system.format.name

    @property
    def apple(self) -> ApplePlatform:
        if self.system.apple is None:
            raise UsageError(f"{self.name} is not one of Apple's platforms")
        return self.system.apple

    @property
    def simulator(self) -> bool:
        return self.system.apple is not None and self.apple.is_simulator

    def library_file(self, name: str) -> str:
        return self.system.format.library_file.format(library_stem(name))

    def look_up(self, what: str, table: Mapping[str, _Row], key: str) -> _Row:
        """A stage's row for the target's format, system or architecture, or else a refusal."""
        if key not in table:
            raise UsageError(f"torchferry has no {what} for {key}, which {self.name} needs")
        return table[key]


def library_stem(name: str) -> str:
    """An app keeps all its libraries in one folder, where "libm.so" or "liblog.so" is taken."""
    return f"{name}_torchferry"


def system_imports_with(target: Target, added: Imports | None) -> dict[str, tuple[str, ...]]:
    imports = dict(target.libc.imports)
    for library, functions in (added or {}).items():
        imports[library] = (*imports.get(library, ()), *functions)
    return imports


def framework(target: Target, name: str) -> str:
    return f"/System/Library/Frameworks/{name}.framework/{target.apple.version_folder}{name}"


# Windows requires these, and crash reports need them; Apple's follow the frame pointer.
_UNWIND_TABLES = "-fasynchronous-unwind-tables"
MACHO = ObjectFormat(
    name="macho",
    library_file="lib{}.dylib",
    # Only of files that end in ".so" do Briefcase and CPython's testbed make frameworks for iOS,
    # and does Flet merge the two architectures of macOS.
    wheel_library_file="lib{}.so",
    flags=("-fPIC",),
    symbol_prefix="_",
    hide_directive=".private_extern",
    weights_section="__TEXT,__weights",
    weights_alignment=14,
)
ELF = ObjectFormat(
    name="elf",
    library_file="lib{}.so",
    wheel_library_file="lib{}.so",
    flags=("-fPIC", _UNWIND_TABLES),
    symbol_prefix="",
    hide_directive=".hidden",
    weights_section='.rodata.weights,"a"',
    weights_alignment=14,
)
PE = ObjectFormat(
    name="pe",
    library_file="{}.dll",
    wheel_library_file="{}.dll",
    flags=(_UNWIND_TABLES,),
    symbol_prefix="",
    hide_directive=".globl",
    weights_section='.weights,"dr"',
    weights_alignment=12,  # A section cannot be aligned beyond the page.
)

ARM64 = Architecture(
    name="arm64",
    # Outlined atomics live in a compiler runtime, and none is linked.
    flags=("-mcpu={cpu}", "-mno-outline-atomics"),
    gnu_triple="aarch64-linux-gnu",
    dynamic_linker="/lib/ld-linux-aarch64.so.1",
    debian_name="arm64",
)
ARMV7 = Architecture(
    name="armv7",
    flags=(
        *("-mfpu=neon", "-mfloat-abi=softfp", "-meabi", "gnu"),  # the last: plain memcpy
        # This NEON takes subnormal numbers for zero, even in comparisons.
        *("-fno-vectorize", "-fno-slp-vectorize"),
    ),
    gnu_triple="arm-linux-gnueabi",
    dynamic_linker="/lib/ld-linux.so.3",
    debian_name="armel",  # Like Android, it passes floats in integer registers.
)
X86_64 = Architecture(
    name="x86_64",
    flags=("-march={cpu}", "-mtune=generic"),
    gnu_triple="x86_64-linux-gnu",
    dynamic_linker="/lib64/ld-linux-x86-64.so.2",
    debian_name="amd64",
)

_IPHONE = ApplePlatform(
    number=2,
    sdk="iPhoneOS",
    sdk_version=(18, 0),
    swift_name="iOS",
    pod_name="ios",
    deployment_target="15.0",
    minimum_os_key="MinimumOSVersion",
    version_folder="",
    is_simulator=False,
    is_device=True,
)
_SIMULATOR = replace(_IPHONE, number=7, sdk="iPhoneSimulator", is_simulator=True, is_device=False)
_MAC = ApplePlatform(
    number=1,
    sdk="MacOSX",
    sdk_version=(15, 0),
    swift_name="macOS",
    pod_name="osx",
    deployment_target="12.0",
    minimum_os_key="LSMinimumSystemVersion",
    version_folder="Versions/A/",
    is_simulator=False,
    is_device=False,
)
IOS = System(
    name="ios", format=MACHO, is_mobile=True, python_names=("posix", "ios", "iOS"), apple=_IPHONE
)
IOS_SIMULATOR = replace(IOS, name="ios-sim", apple=_SIMULATOR)
MACOS = System(
    name="macos",
    format=MACHO,
    is_mobile=False,
    python_names=("posix", "darwin", "Darwin"),
    apple=_MAC,
)
ANDROID = System(
    name="android",
    format=ELF,
    is_mobile=True,
    python_names=("posix", "android", "Android"),
    apple=None,
)
LINUX = System(
    name="linux", format=ELF, is_mobile=False, python_names=("posix", "linux", "Linux"), apple=None
)
WINDOWS = System(
    name="windows", format=PE, is_mobile=False, python_names=("nt", "win32", "Windows"), apple=None
)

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
_LINUX_X86_64 = (*_POSIX, "read", "syscall", "sched_getaffinity")
_LINUX_ARM64 = (*_LINUX_X86_64, "getauxval")
_LINUX_ARMV7 = tuple(f"{name}64" if name in ("mmap", "lseek") else name for name in _LINUX_X86_64)


def _libsystem(bzero: str) -> Libc:
    """The compiler turns a memset of zeros into bzero, which it spells differently on x86-64."""
    own = ("sysconf", "sysctlbyname", "arc4random_buf", "kqueue", "kevent", bzero)
    return Libc(
        imports={APPLE_SYSTEM_LIBRARY: (*_POSIX, *own, *_PTHREAD, *_MATHS)},
        loader_imports={APPLE_SYSTEM_LIBRARY: (*DLFCN, "getenv")},
        version=None,
        newer_symbols={},
    )


def _bionic(functions: tuple[str, ...]) -> Libc:
    return Libc(
        imports={"libm.so": _MATHS, "libc.so": (*functions, *_PTHREAD)},
        loader_imports={"libdl.so": DLFCN, "libc.so": ("getenv",)},
        version="LIBC",
        newer_symbols={},
    )


def _glibc(functions: tuple[str, ...], version: str, **newer: str) -> Libc:
    return Libc(
        imports={"libm.so.6": _MATHS, "libpthread.so.0": _PTHREAD, "libc.so.6": functions},
        loader_imports={"libdl.so.2": DLFCN, "libc.so.6": ("getenv",)},
        version=version,
        newer_symbols={"clock_gettime": "GLIBC_2.17", **newer},
    )


_GLIBC_X86_64 = _glibc(
    _LINUX_X86_64,
    "GLIBC_2.2.5",
    memcpy="GLIBC_2.14",
    sched_getaffinity="GLIBC_2.3.4",
    **{name: "GLIBC_2.3.2" for name in _PTHREAD if name.startswith("pthread_cond_")},
)
_UCRT = Libc(
    imports={
        "KERNEL32.dll": _KERNEL32,
        "api-ms-win-crt-math-l1-1-0.dll": _MATHS,
        "api-ms-win-crt-string-l1-1-0.dll": ("memset",),
        "api-ms-win-crt-utility-l1-1-0.dll": ("rand_s",),
        "api-ms-win-crt-private-l1-1-0.dll": ("memcpy", "memmove"),
    },
    loader_imports={
        "KERNEL32.dll": (
            *("LoadLibraryExW", "GetProcAddress", "GetLastError"),
            *("GetEnvironmentVariableW", "WideCharToMultiByte"),
        )
    },
    version=None,
    newer_symbols={},
)

_ROWS = (
    Target(
        name="ios-arm64",
        system=IOS,
        architecture=ARM64,
        libc=_libsystem("bzero"),
        triple="arm64-apple-ios12.0",
        cpu="apple-a7",
        minimum_os=(12, 0),
        page_size=16384,
        wheel_tag="ios_13_0_arm64_iphoneos",
        python_machine="arm64",
        runner="macho-loader",
        qemu_cpu="cortex-a53",
        floor="iOS 12",
        evidence="run under emulation (qemu, our Mach-O loader)",
    ),
    Target(
        name="ios-sim-arm64",
        system=IOS_SIMULATOR,
        architecture=ARM64,
        libc=_libsystem("bzero"),
        triple="arm64-apple-ios14.0-simulator",
        cpu="apple-a7",
        minimum_os=(14, 0),
        page_size=16384,
        wheel_tag="ios_13_0_arm64_iphonesimulator",
        python_machine="arm64",
        runner="macho-loader",
        qemu_cpu="cortex-a53",
        floor="iOS 14 simulator",
        evidence="run under emulation (qemu, our Mach-O loader)",
    ),
    Target(
        name="ios-sim-x86_64",
        system=IOS_SIMULATOR,
        architecture=X86_64,
        libc=_libsystem("__bzero"),
        triple="x86_64-apple-ios12.0-simulator",
        cpu="core2",
        minimum_os=(12, 0),
        page_size=4096,
        wheel_tag="ios_13_0_x86_64_iphonesimulator",
        python_machine="x86_64",
        runner="macho-loader",
        qemu_cpu="max",
        floor="iOS 12 simulator",
        evidence="run under emulation (our Mach-O loader)",
    ),
    Target(
        name="android-arm64",
        system=ANDROID,
        architecture=ARM64,
        libc=_bionic(_LINUX_ARM64),
        triple="aarch64-linux-android24",
        cpu="generic",
        minimum_os=(24,),
        page_size=16384,
        wheel_tag="android_24_arm64_v8a",
        python_machine="aarch64",
        runner="bionic",
        qemu_cpu="cortex-a53",
        floor="API 24, 16 KB pages",
        evidence="run under emulation (qemu, glibc in place of bionic)",
    ),
    Target(
        name="android-x86_64",
        system=ANDROID,
        architecture=X86_64,
        libc=_bionic(_LINUX_X86_64),
        triple="x86_64-linux-android24",
        cpu="x86-64",
        minimum_os=(24,),
        page_size=16384,
        wheel_tag="android_24_x86_64",
        python_machine="x86_64",
        runner="bionic",
        qemu_cpu="max",
        floor="API 24, 16 KB pages",
        evidence="run under emulation (glibc in place of bionic)",
    ),
    Target(
        name="android-armv7",
        system=ANDROID,
        architecture=ARMV7,
        libc=_bionic(_LINUX_ARMV7),
        triple="thumbv7a-linux-androideabi24",
        cpu="generic",
        minimum_os=(24,),
        page_size=16384,
        wheel_tag="android_24_armeabi_v7a",
        python_machine="armv7l",
        runner="bionic",
        qemu_cpu="cortex-a9",
        floor="API 24, NEON",
        evidence="run under emulation (qemu, glibc in place of bionic)",
    ),
    Target(
        name="macos-arm64",
        system=MACOS,
        architecture=ARM64,
        libc=_libsystem("bzero"),
        triple="arm64-apple-macos11.0",
        cpu="apple-m1",
        minimum_os=(11, 0),
        page_size=16384,
        wheel_tag="macosx_11_0_arm64",
        python_machine="arm64",
        runner="macho-loader",
        qemu_cpu="max",
        floor="macOS 11",
        evidence="run under emulation (qemu, our Mach-O loader)",
    ),
    Target(
        name="macos-x86_64",
        system=MACOS,
        architecture=X86_64,
        libc=_libsystem("__bzero"),
        triple="x86_64-apple-macos10.15",
        cpu="core2",
        minimum_os=(10, 15),
        page_size=4096,
        wheel_tag="macosx_10_15_x86_64",
        python_machine="x86_64",
        runner="macho-loader",
        qemu_cpu="max",
        floor="macOS 10.15",
        evidence="run under emulation (our Mach-O loader)",
    ),
    Target(
        name="linux-x86_64",
        system=LINUX,
        architecture=X86_64,
        libc=_GLIBC_X86_64,
        triple="x86_64-linux-gnu",
        cpu="x86-64",
        minimum_os=(2, 17),
        page_size=4096,
        wheel_tag="manylinux2014_x86_64",
        python_machine="x86_64",
        runner="glibc",
        qemu_cpu="max",
        floor="manylinux2014 (glibc 2.17)",
        evidence="run natively",
    ),
    Target(
        name="linux-arm64",
        system=LINUX,
        architecture=ARM64,
        libc=_glibc(_LINUX_ARM64, "GLIBC_2.17"),
        triple="aarch64-linux-gnu",
        cpu="generic",
        minimum_os=(2, 17),
        page_size=65536,
        wheel_tag="manylinux2014_aarch64",
        python_machine="aarch64",
        runner="glibc",
        qemu_cpu="cortex-a53",
        floor="manylinux2014 (glibc 2.17)",
        evidence="run under emulation (qemu)",
    ),
    Target(
        name="windows-x86_64",
        system=WINDOWS,
        architecture=X86_64,
        libc=_UCRT,
        triple="x86_64-windows-gnu",
        cpu="x86-64",
        minimum_os=(10, 0),
        page_size=4096,
        wheel_tag="win_amd64",
        python_machine="AMD64",
        runner="wine",
        qemu_cpu="max",
        floor="Windows 10",
        evidence="run under emulation (wine)",
    ),
    Target(
        name="windows-arm64",
        system=WINDOWS,
        architecture=ARM64,
        libc=_UCRT,
        triple="aarch64-windows-gnu",
        cpu="generic",
        minimum_os=(10, 0),
        page_size=4096,
        wheel_tag="win_arm64",
        python_machine="ARM64",
        runner="pe-loader",
        qemu_cpu="cortex-a53",
        floor="Windows 10",
        evidence="run under emulation (qemu, our PE loader)",
    ),
)
TARGETS = {target.name: target for target in _ROWS}
_LINUX_ON_ARMV7 = replace(
    TARGETS["linux-arm64"],
    name="linux-armv7",
    architecture=ARMV7,
    libc=_glibc(_LINUX_ARMV7, "GLIBC_2.4"),
    triple="armv7a-linux-gnueabi",
)
"""No target, only what runs the libraries for 32-bit Android."""


def linux_for(target: Target) -> Target:
    """The Linux on which a library for `target` is run, or emulated."""
    rows = (_LINUX_ON_ARMV7, *reversed(TARGETS.values()))
    by_arch = {row.arch: row for row in rows if row.system == LINUX}
    return target.look_up("Linux to run on", by_arch, target.arch)


def host() -> Target:
    """The target that this machine runs natively."""
    machine = platform.machine()
    for target in TARGETS.values():
        is_system = target.system.python_names[1] == sys.platform and not target.system.is_mobile
        if is_system and machine.lower() in (target.arch, target.python_machine.lower()):
            return target
    raise UsageError(
        f"this machine ({sys.platform}, {machine}) is not a target: "
        "torchferry runs on Linux, macOS and Windows, on x86-64 or arm64"
    )


def resolve(names: str | Iterable[str]) -> list[Target]:
    """The targets meant by target names, group names, "host" and "all", each once, in order."""
    asked = [names] if isinstance(names, str) else list(names or ())
    if not asked:
        raise UsageError(f"no target was given; choose from {', '.join(_choices())}")
    return list(dict.fromkeys(target for name in asked for target in _expand(name)))


def _choices() -> list[str]:
    return ["host", "all", *dict.fromkeys(target.os for target in TARGETS.values()), *TARGETS]


def _expand(name: str) -> list[Target]:
    if name == "host":
        return [host()]
    found = [target for target in TARGETS.values() if name in ("all", target.name, target.os)]
    if found:
        return found
    close = difflib.get_close_matches(str(name).lower(), _choices(), n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise UsageError(f"unknown target {name!r}.{hint} Choose from {', '.join(_choices())}")

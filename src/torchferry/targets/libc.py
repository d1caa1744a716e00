"""The functions of each system's C library that our libraries may call."""

from torchferry.targets.target import Libc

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
X86_64_CALLS = (*_POSIX, "read", "syscall", "sched_getaffinity")
ARM64_CALLS = (*X86_64_CALLS, "getauxval")
ARMV7_CALLS = tuple(f"{name}64" if name in ("mmap", "lseek") else name for name in X86_64_CALLS)


def libsystem(bzero: str) -> Libc:
    """The compiler turns a memset of zeros into bzero, which it spells differently on x86-64."""
    own = ("sysconf", "sysctlbyname", "arc4random_buf", "kqueue", "kevent", bzero)
    return Libc(
        imports={APPLE_SYSTEM_LIBRARY: (*_POSIX, *own, *_PTHREAD, *_MATHS)},
        loader_imports={APPLE_SYSTEM_LIBRARY: (*DLFCN, "getenv")},
        version=None,
        newer_symbols={},
    )


def bionic(functions: tuple[str, ...]) -> Libc:
    return Libc(
        imports={"libm.so": _MATHS, "libc.so": (*functions, *_PTHREAD)},
        loader_imports={"libdl.so": DLFCN, "libc.so": ("getenv",)},
        version="LIBC",
        newer_symbols={},
    )


def glibc(functions: tuple[str, ...], version: str, **newer: str) -> Libc:
    return Libc(
        imports={"libm.so.6": _MATHS, "libpthread.so.0": _PTHREAD, "libc.so.6": functions},
        loader_imports={"libdl.so.2": DLFCN, "libc.so.6": ("getenv",)},
        version=version,
        newer_symbols={"clock_gettime": "GLIBC_2.17", **newer},
    )


GLIBC_X86_64 = glibc(
    X86_64_CALLS,
    "GLIBC_2.2.5",
    memcpy="GLIBC_2.14",
    sched_getaffinity="GLIBC_2.3.4",
    **{name: "GLIBC_2.3.2" for name in _PTHREAD if name.startswith("pthread_cond_")},
)
UCRT = Libc(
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

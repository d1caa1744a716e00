"""Builds the program that loads a library and calls it, with what a foreign one needs around it."""

from pathlib import Path

from torchferry.runtime import c_sources
from torchferry.targets import (
    APPLE_SYSTEM_LIBRARY,
    DLFCN,
    Target,
    loader_imports,
    symbol_version,
    system_imports_with,
)
from torchferry.toolchain import build_tool

_C_FOLDER = Path(__file__).parent / "c"
_RUNTIME_FILES = ("torchferry.h", "os.h", "posix.h", "os_posix.c", "arm32.c", "os_windows.c")
_OUR_LOADERS = {
    "macho": ("load_macho.c", "system_apple.c", "foreign.c"),
    "pe": ("load_pe.c", "system_windows.c", "foreign.c"),
}
_PROCESSES = ("_exit", "fork", "waitpid")
_EXTRA_IMPORTS: dict[str, dict[str, tuple[str, ...]]] = {
    "linux": {
        "libc.so.6": ("__libc_start_main", *_PROCESSES, "write", "mprotect", "strcmp"),
        "libdl.so.2": DLFCN,
    },
    "macos": {APPLE_SYSTEM_LIBRARY: (*_PROCESSES, "write", *DLFCN)},
    "windows": {
        "KERNEL32.dll": (
            *("ExitProcess", "GetStdHandle", "WriteFile", "LoadLibraryW", "GetProcAddress"),
            "SetUnhandledExceptionFilter",
        )
    },
}


def build_driver(
    target: Target, system: Target, folder: Path, loads_libraries: bool = False
) -> Path:
    """Build in `folder` a program for `system` that runs libraries for `target`."""
    if system.os == "windows":
        units: tuple[str, ...] = ("main_windows.c",)
    elif system.format == target.format:
        units = ("main_posix.c", "load_system.c")
    else:
        units = ("main_posix.c", *_OUR_LOADERS[target.format])
    runtime = c_sources()
    sources = {name: runtime[name] for name in _RUNTIME_FILES}
    sources |= _read("driver.c", "driver.h", "dlfcn.h", "foreign.h", *units)

    imports = system_imports_with(system, _EXTRA_IMPORTS[system.os])
    program = folder / ("driver.exe" if system.os == "windows" else "driver")
    build_tool(sources, system, program, imports, entry="start")
    if target.os == "android":
        _build_android_libraries(target, system, folder, loads_libraries)
    return program


def supply_imports(shared_object: Path, folder: Path) -> None:
    """Let the Mach-O loader of the driver in `folder` take imports from a Linux shared object.

    They are loaded in the order given, so one may come before another that depends on it.
    """
    count = len(list(folder.glob("supplier?.so")))
    (folder / f"supplier{count}.so").symlink_to(shared_object.absolute())


def _build_android_libraries(
    target: Target, system: Target, folder: Path, loads_libraries: bool
) -> None:
    imports, offered = (
        system_imports_with(each, loader_imports(each) if loads_libraries else None)
        for each in (system, target)
    )
    for library, functions in offered.items():
        forwards = [f'FORWARD("{name}", "{symbol_version(system, name)}")\n' for name in functions]
        sources = {**_read("system_android.c"), "forwards.h": "".join(forwards)}
        build_tool(sources, system, folder / library, imports, symbol_version="LIBC")


def _read(*names: str) -> dict[str, str]:
    return {name: (_C_FOLDER / name).read_text("utf-8") for name in names}

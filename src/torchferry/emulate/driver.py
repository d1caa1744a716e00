"""Builds the program that loads a library and calls it, with what a foreign one needs around it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from torchferry.runtime import OS
from torchferry.targets import Target
from torchferry.targets.libc import APPLE_SYSTEM_LIBRARY, DLFCN
from torchferry.targets.target import Imports, system_imports_with
from torchferry.toolchain import build_tool

ExtraImports = Callable[[Target], Imports]
"""What a library calls beyond the usual, on any system."""
_C_FOLDER = Path(__file__).parent / "c"
_PROCESSES = ("_exit", "fork", "waitpid")


class _Driver(NamedTuple):
    file: str
    main: str
    system_loader: tuple[str, ...]
    imports: Imports


_DRIVERS = {
    "linux": _Driver(
        "driver",
        "main_posix.c",
        ("load_system.c",),
        {
            "libc.so.6": ("__libc_start_main", *_PROCESSES, "write", "mprotect", "strcmp"),
            "libdl.so.2": DLFCN,
        },
    ),
    "macos": _Driver(
        "driver",
        "main_posix.c",
        ("load_system.c",),
        {APPLE_SYSTEM_LIBRARY: (*_PROCESSES, "write", *DLFCN)},
    ),
    "windows": _Driver(
        "driver.exe",
        "main_windows.c",
        (),
        {
            "KERNEL32.dll": (
                *("ExitProcess", "GetStdHandle", "WriteFile", "LoadLibraryW", "GetProcAddress"),
                "SetUnhandledExceptionFilter",
            )
        },
    ),
}


def build_driver(system: Target, folder: Path, own_loader: Sequence[str]) -> Path:
    """Build in `folder` a program for `system`. `own_loader` is C that replaces the system's."""
    driver = system.look_up("driver", _DRIVERS, system.os)
    sources = dict(OS.files())
    sources |= _read("driver.c", "driver.h", "dlfcn.h", "foreign.h", driver.main)
    sources |= _read(*(own_loader or driver.system_loader))
    imports = system_imports_with(system, driver.imports)
    build_tool(sources, system, folder / driver.file, imports, entry="start")
    return folder / driver.file


def supply_imports(shared_object: Path, folder: Path) -> None:
    """Let the Mach-O loader of the driver in `folder` take imports from a Linux shared object.

    They are loaded in the order given, so one may come before another that depends on it.
    """
    count = len(list(folder.glob("supplier?.so")))
    (folder / f"supplier{count}.so").symlink_to(shared_object.absolute())


def build_bionic(target: Target, system: Target, folder: Path, extra: ExtraImports | None) -> None:
    """Libraries with the names of Android's, which forward each call to glibc."""
    imports, offered = (
        system_imports_with(each, extra(each) if extra else None) for each in (system, target)
    )
    version = system.libc.symbol_version
    for library, functions in offered.items():
        forwards = [f'FORWARD("{name}", "{version(name)}")\n' for name in functions]
        sources = {**_read("system_android.c"), "forwards.h": "".join(forwards)}
        build_tool(sources, system, folder / library, imports, symbol_version=target.libc.version)


def _read(*names: str) -> dict[str, str]:
    return {name: (_C_FOLDER / name).read_text("utf-8") for name in names}

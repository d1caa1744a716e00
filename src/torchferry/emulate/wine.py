"""Finds wine, and keeps a Windows installation for it in the cache."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from torchferry.emulate import qemu
from torchferry.errors import EmulatorError, MissingEmulatorError
from torchferry.targets import Target
from torchferry.toolchain import cache_folder

_SET_UP_SECONDS = 600
_INSTALL = "on Debian or Ubuntu: sudo apt-get install wine wine64"
_LOADER_FOLDERS = "/usr/lib/wine:/usr/bin:/usr/local/bin"


def command(target: Target, cpu: str | None) -> tuple[str, ...]:
    """What to put before a Windows program; with `cpu`, wine itself runs under qemu."""
    program = _program()
    if cpu is None:
        return (program,)
    # qemu cannot follow the script that distributions install as `wine`.
    loader = shutil.which("wine64", path=_LOADER_FOLDERS)
    if loader is None:
        raise MissingEmulatorError(f"running {target.name} on another CPU needs wine64; {_INSTALL}")
    return (*qemu.command(target, cpu), loader)


def _program() -> str:
    program = shutil.which("wine") or shutil.which("wine64")
    if program is None or not _starts(program):
        raise MissingEmulatorError(f"running windows-x86_64 on this machine needs wine; {_INSTALL}")
    return program


@cache
def _starts(program: str) -> bool:
    """Debian's `wine` is a script, which can be installed without a wine for it to start."""
    return subprocess.run([program, "--version"], capture_output=True).returncode == 0


def environment(under_qemu: bool) -> dict[str, str]:
    """The variables to run wine with. The first call sets its prefix up, which takes seconds."""
    home = cache_folder() / "wine"
    prefix, ready = home / "prefix", home / "prefix" / "torchferry-ready"
    variables = {
        "PATH": os.environ.get("PATH", os.defpath),
        "HOME": str(home),  # so that wine neither links to nor writes in the user's
        "LC_ALL": "C.UTF-8",
        "WINEPREFIX": str(prefix),
        "WINEARCH": "win64",  # so that a wine with only its 32-bit half fails to set up
        "WINEDEBUG": "-all",
        # No offers to download .NET or a browser, no menu entries, and no debugger to wait in.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=",
    }
    try:
        home.mkdir(parents=True, exist_ok=True)
        with _locked(home / "lock"):
            if not (ready.exists() and (prefix / "drive_c/windows/system32/kernel32.dll").exists()):
                shutil.rmtree(prefix, ignore_errors=True)
                _set_up(variables)
                ready.touch()
    except (OSError, subprocess.TimeoutExpired) as error:
        raise EmulatorError(f"cannot set wine up in {prefix}: {error}") from error
    # Otherwise wine starts itself afresh, which takes it out of qemu and onto the real CPU.
    return {**variables, "WINELOADERNOEXEC": "1"} if under_qemu else variables


def _set_up(variables: dict[str, str]) -> None:
    # A file, because wine's server would hold a pipe open after the command has ended.
    with tempfile.TemporaryFile() as log:
        done = subprocess.run(
            [_program(), "wineboot", "--init"],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            timeout=_SET_UP_SECONDS,
        )
        if done.returncode != 0:
            log.seek(0)
            said = log.read().decode(errors="replace").strip() or "wineboot failed"
            raise MissingEmulatorError(f"wine cannot set up 64-bit Windows ({said}); {_INSTALL}")


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    with path.open("w") as file:
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX)
        yield

"""Finds wine, and keeps a Windows installation for it in the cache."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from torchferry.errors import EmulatorError
from torchferry.targets import Target
from torchferry.toolchain import cache_folder

_SET_UP_SECONDS = 600


def command(target: Target) -> tuple[str, ...]:
    program = shutil.which("wine") or shutil.which("wine64")
    if program is None:
        raise EmulatorError(
            f"running {target.name} on this machine needs wine; "
            "on Debian or Ubuntu: sudo apt-get install wine wine64"
        )
    return (program,)


def environment(program: str) -> dict[str, str]:
    """The variables to run wine with. The first call sets its prefix up, which takes seconds."""
    home = cache_folder() / "wine"
    prefix, ready = home / "prefix", home / "prefix" / "torchferry-ready"
    variables = {
        "PATH": os.environ.get("PATH", os.defpath),
        "HOME": str(home),  # so that wine neither links to nor writes in the user's
        "LC_ALL": "C.UTF-8",
        "WINEPREFIX": str(prefix),
        "WINEDEBUG": "-all",
        # No offers to download .NET or a browser, no menu entries, and no debugger to wait in.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=",
    }
    try:
        home.mkdir(parents=True, exist_ok=True)
        with _locked(home / "lock"):
            if not (ready.exists() and (prefix / "drive_c/windows/system32/kernel32.dll").exists()):
                shutil.rmtree(prefix, ignore_errors=True)
                _set_up(program, variables)
                ready.touch()
    except (OSError, subprocess.TimeoutExpired) as error:
        raise EmulatorError(f"cannot set wine up in {prefix}: {error}") from error
    return variables


def _set_up(program: str, variables: dict[str, str]) -> None:
    # A file, because wine's server would hold a pipe open after the command has ended.
    with tempfile.TemporaryFile() as log:
        done = subprocess.run(
            [program, "wineboot", "--init"],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            timeout=_SET_UP_SECONDS,
        )
        if done.returncode != 0:
            log.seek(0)
            raise OSError(log.read().decode(errors="replace").strip() or "wineboot failed")


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    with path.open("w") as file:
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX)
        yield

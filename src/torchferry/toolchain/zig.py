"""Runs the clang and the linkers that the ziglang package holds."""

import os
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path

import ziglang

from torchferry.errors import BuildError

FOLDER = Path(ziglang.__file__).parent
_PROGRAM = FOLDER / ("zig.exe" if os.name == "nt" else "zig")
_MESSAGE_LINES = 40


@cache
def version() -> str:
    return metadata.version("ziglang")


def run(*arguments: str, folder: Path) -> None:
    """Run zig in `folder`. Arguments name files relative to it, so no path reaches the output."""
    # CPATH, SDKROOT, LIB and the like would change the result. Windows starts nothing without this.
    environment = {key: os.environ[key] for key in ("SYSTEMROOT",) if key in os.environ}
    try:
        done = subprocess.run(
            [_PROGRAM, *arguments],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except OSError as error:
        raise BuildError(f"cannot start the compiler of the ziglang package: {error}") from error
    if done.returncode != 0:
        lines = done.stdout.decode(errors="replace").splitlines()[:_MESSAGE_LINES]
        heading = f"zig {arguments[0]} failed with status {done.returncode}"
        raise BuildError("\n".join([heading, *lines]))

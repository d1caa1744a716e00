"""Finds qemu-user, and the C library that programs under it load."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from torchferry.errors import MissingEmulatorError, UsageError
from torchferry.targets import Target
from torchferry.targets.target import Architecture

_FIRST_WITH_AVX = (7, 2)


def command(target: Target, cpu: str) -> tuple[str, ...]:
    """What to put before a Linux program for the architecture of `target`."""
    arch = target.architecture
    program = shutil.which(f"qemu-{arch.gnu_name}") or shutil.which(f"qemu-{arch.gnu_name}-static")
    root = _libc_root(arch)
    if program is None or root is None:
        needs = {"qemu-user": program, f"libc6-{arch.debian_name}-cross": root}
        missing = [package for package, found in needs.items() if found is None]
        raise MissingEmulatorError(
            f"running {target.name} on this machine needs {' and '.join(missing)}; "
            f"on Debian or Ubuntu: sudo apt-get install {' '.join(missing)}"
        )
    _check_cpu(program, cpu)
    if target.arch == "x86_64" and cpu != "max" and _version(program) < _FIRST_WITH_AVX:
        raise MissingEmulatorError(
            f"running {target.name} as {cpu} needs qemu-user 7.2 or later, which emulates AVX"
        )
    return (program, "-L", str(root), "-cpu", cpu)


def _libc_root(arch: Architecture) -> Path | None:
    roots = [os.environ.get("QEMU_LD_PREFIX"), "/", f"/usr/{arch.gnu_triple}"]
    loader = arch.dynamic_linker.removeprefix("/")
    return next(
        (Path(root).absolute() for root in roots if root and Path(root, loader).exists()), None
    )


def _version(program: str) -> tuple[int, ...]:
    banner = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    found = re.search(r"version (\d+)\.(\d+)", banner)
    return tuple(map(int, found.groups())) if found else ()


def _check_cpu(program: str, cpu: str) -> None:
    listing = subprocess.run([program, "-cpu", "help"], capture_output=True, text=True).stdout
    rows = [line.removeprefix("x86").split() for line in listing.split("\n\n")[0].splitlines()[1:]]
    model, *_features = cpu.split(",")
    if rows and model not in {row[0] for row in rows if row}:
        name = Path(program).name
        raise UsageError(f"{name} has no CPU named {model!r}; `{name} -cpu help` lists them")

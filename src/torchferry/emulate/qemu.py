"""Finds qemu-user, and the C library that programs under it load."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from torchferry.errors import MissingEmulatorError, UsageError
from torchferry.targets import Target


class _Machine(NamedTuple):
    name: str
    triple: str
    loader: str
    libc_package: str


_FIRST_WITH_AVX = (7, 2)
_MACHINES = {
    "arm64": _Machine(
        "aarch64", "aarch64-linux-gnu", "lib/ld-linux-aarch64.so.1", "libc6-arm64-cross"
    ),
    # Like Android, armel passes floats in integer registers.
    "armv7": _Machine("arm", "arm-linux-gnueabi", "lib/ld-linux.so.3", "libc6-armel-cross"),
    "x86_64": _Machine(
        "x86_64", "x86_64-linux-gnu", "lib64/ld-linux-x86-64.so.2", "libc6-amd64-cross"
    ),
}


def default_cpu(target: Target) -> str:
    """On Arm, a processor with no optional feature, unless every machine of the target is newer."""
    oldest = {"arm64": "cortex-a53", "armv7": "cortex-a9"}
    return "max" if target.os == "macos" else oldest.get(target.arch, "max")


def command(target: Target, cpu: str) -> tuple[str, ...]:
    """What to put before a Linux program for the architecture of `target`."""
    machine = _MACHINES[target.arch]
    program = shutil.which(f"qemu-{machine.name}") or shutil.which(f"qemu-{machine.name}-static")
    root = _libc_root(machine)
    if program is None or root is None:
        needs = {"qemu-user": program, machine.libc_package: root}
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


def _libc_root(machine: _Machine) -> Path | None:
    roots = [os.environ.get("QEMU_LD_PREFIX"), "/", f"/usr/{machine.triple}"]
    return next(
        (Path(root).absolute() for root in roots if root and Path(root, machine.loader).exists()),
        None,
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

"""Finds qemu-user, and the C library that programs under it load."""

import os
import shutil
import subprocess
from pathlib import Path

from torchferry.errors import EmulatorError, UsageError
from torchferry.targets import Target

_MACHINES = {"arm64": "aarch64", "x86_64": "x86_64"}
_LOADERS = {"arm64": "lib/ld-linux-aarch64.so.1", "x86_64": "lib64/ld-linux-x86-64.so.2"}
_LIBC_PACKAGES = {"arm64": "libc6-arm64-cross", "x86_64": "libc6-amd64-cross"}


def default_cpu(target: Target) -> str:
    """On Arm, a processor without dot products, unless every machine of the target is newer."""
    return "cortex-a53" if target.arch == "arm64" and target.os != "macos" else "max"


def command(target: Target, cpu: str) -> tuple[str, ...]:
    """What to put before a Linux program for the architecture of `target`."""
    machine = _MACHINES[target.arch]
    program = shutil.which(f"qemu-{machine}") or shutil.which(f"qemu-{machine}-static")
    root = _libc_root(target.arch)
    if program is None or root is None:
        needs = {"qemu-user": program, _LIBC_PACKAGES[target.arch]: root}
        missing = [package for package, found in needs.items() if found is None]
        raise EmulatorError(
            f"running {target.name} on this machine needs {' and '.join(missing)}; "
            f"on Debian or Ubuntu: sudo apt-get install {' '.join(missing)}"
        )
    _check_cpu(program, cpu)
    return (program, "-L", str(root), "-cpu", cpu)


def _libc_root(arch: str) -> Path | None:
    roots = [os.environ.get("QEMU_LD_PREFIX"), "/", f"/usr/{_MACHINES[arch]}-linux-gnu"]
    return next(
        (Path(root).absolute() for root in roots if root and Path(root, _LOADERS[arch]).exists()),
        None,
    )


def _check_cpu(program: str, cpu: str) -> None:
    listing = subprocess.run([program, "-cpu", "help"], capture_output=True, text=True).stdout
    rows = [line.removeprefix("x86").split() for line in listing.split("\n\n")[0].splitlines()[1:]]
    model, *_features = cpu.split(",")
    if rows and model not in {row[0] for row in rows if row}:
        name = Path(program).name
        raise UsageError(f"{name} has no CPU named {model!r}; `{name} -cpu help` lists them")

"""OpenBLAS stands in for Accelerate when an Apple library runs on Linux."""

import os
from pathlib import Path

from torchferry.emulate import StandIn
from torchferry.emulate.driver import supply_imports
from torchferry.errors import MissingEmulatorError
from torchferry.targets import Target

ROOT_VARIABLE = "TORCHFERRY_OPENBLAS_ROOT"
_MULTIARCH = {"arm64": ("aarch64-linux-gnu", "arm64"), "x86_64": ("x86_64-linux-gnu", "amd64")}
_DEPENDENCIES = ("libgcc_s.so.1", "libquadmath.so.0", "libgfortran.so.5")


class OpenBlas(StandIn):
    caveat = "Accelerate was simulated: cblas_sgemm was OpenBLAS's, not Apple's"

    def __init__(self, _device: object = None) -> None:
        """There is nothing to choose."""

    def install(self, target: Target, system: Target, folder: Path) -> None:
        for shared_object in blas_for(target.arch):
            supply_imports(shared_object, folder)


def blas_for(arch: str) -> list[Path]:
    """The shared objects to load, in order: OpenBLAS comes after what it needs."""
    triple, debian = _MULTIARCH[arch]
    for root in filter(None, (os.environ.get(ROOT_VARIABLE), "/")):
        folders = [Path(root, lib, triple) for lib in ("usr/lib", "lib")]
        if blas := _first(folders, "openblas-*/libopenblas.so.0"):
            return [*filter(None, (_first(folders, name) for name in _DEPENDENCIES)), blas]
    raise MissingEmulatorError(
        f"running an accelerate build for {arch} on this machine needs OpenBLAS in Accelerate's "
        f"place; on Debian or Ubuntu: sudo dpkg --add-architecture {debian} && sudo apt-get update "
        f"&& sudo apt-get install libopenblas0-pthread:{debian}, or unpack that package and "
        f"libgfortran5 and libgcc-s1 into a folder, and set {ROOT_VARIABLE} to it"
    )


def _first(folders: list[Path], pattern: str) -> Path | None:
    return next((path for folder in folders for path in sorted(folder.glob(pattern))), None)

"""Wrapping a compiled model in the package that an ecosystem expects."""

from collections.abc import Sequence
from pathlib import Path

from torchferry.errors import UsageError
from torchferry.packages import wheel
from torchferry.packages.bundle import Bundle
from torchferry.targets import Target

__all__ = ["KINDS", "Bundle", "check_request", "write_package"]

# Each module has `check(name, version)` and `write(bundle, targets, out, version)`.
_ECOSYSTEMS = {"wheel": wheel}
KINDS = tuple(_ECOSYSTEMS)


def check_request(kind: str, name: str, version: str) -> None:
    """Raise UsageError if no such package can be written. Needs no compiled model."""
    if kind not in KINDS:
        raise UsageError(f"unknown package kind {kind!r}; choose from {', '.join(KINDS)}")
    _ECOSYSTEMS[kind].check(name, version)


def write_package(
    kind: str, bundle: Bundle, targets: Sequence[Target], out: Path, version: str
) -> list[Path]:
    """Write the packages for `targets` into the folder `out`, and return their paths."""
    check_request(kind, bundle.name, version)
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot use {out} as the output folder: {error.strerror}") from error
    paths: list[Path] = _ECOSYSTEMS[kind].write(bundle, targets, out, version)
    return paths

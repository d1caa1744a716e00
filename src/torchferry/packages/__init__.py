"""Wrapping a compiled model in the package that an ecosystem expects."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from torchferry.errors import UsageError
from torchferry.packages.bundle import Bundle
from torchferry.targets import Target, resolve

__all__ = ["KINDS", "Bundle", "Kind", "check_request", "choose_targets", "write_package"]


@dataclass(frozen=True, kw_only=True)
class Kind:
    """A kind of package."""

    module: str
    """It has `check(name, version, targets)`, `write(bundle, targets, out, version)` and its
    templates, and is imported on first use."""
    usual_targets: tuple[str, ...]
    all_targets: tuple[str, ...]
    """What "all" means."""
    is_compiled_on_install: bool
    """It holds C and no library, so its targets say only where the command line checks it."""
    has_file_per_target: bool
    """`write` returns one path for each target, in their order."""


KINDS = {
    "wheel": Kind(
        module="torchferry.packages.wheel",
        usual_targets=("host",),
        all_targets=("all",),
        is_compiled_on_install=False,
        has_file_per_target=True,
    ),
    "flutter": Kind(
        module="torchferry.packages.flutter",
        usual_targets=("all",),
        all_targets=("all",),
        is_compiled_on_install=False,
        has_file_per_target=False,
    ),
    "r": Kind(
        module="torchferry.packages.r",
        usual_targets=("host",),
        all_targets=("all",),
        is_compiled_on_install=True,
        has_file_per_target=False,
    ),
    "xcframework": Kind(
        module="torchferry.packages.xcframework",
        usual_targets=("ios", "macos"),
        all_targets=("ios", "macos"),
        is_compiled_on_install=False,
        has_file_per_target=False,
    ),
    "source": Kind(
        module="torchferry.packages.source",
        usual_targets=("host",),
        all_targets=("all",),
        is_compiled_on_install=True,
        has_file_per_target=False,
    ),
}


def _row(kind: str) -> Kind:
    if not isinstance(kind, str) or kind not in KINDS:
        raise UsageError(f"unknown package kind {kind!r}; choose from {', '.join(KINDS)}")
    return KINDS[kind]


def choose_targets(kind: str, names: str | Iterable[str] | None) -> list[Target]:
    """None means the kind's usual targets, and "all" every one that it serves."""
    row = _row(kind)
    if names is None:
        return resolve(row.usual_targets)
    asked = [names] if isinstance(names, str) else names
    meant = [row.all_targets if name == "all" else (name,) for name in asked]
    return resolve([name for group in meant for name in group])


def check_request(kind: str, name: str, version: str, targets: Sequence[Target] = ()) -> None:
    """Raise UsageError if no such package can be written. Needs no compiled model."""
    import_module(_row(kind).module).check(name, version, targets)


def write_package(
    kind: str, bundle: Bundle, targets: Sequence[Target], out: Path, version: str
) -> list[Path]:
    """Write the packages for `targets` into the folder `out`, and return their paths."""
    check_request(kind, bundle.name, version, targets)
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot use {out} as the output folder: {error.strerror}") from error
    paths: list[Path] = import_module(_row(kind).module).write(bundle, targets, out, version)
    return paths

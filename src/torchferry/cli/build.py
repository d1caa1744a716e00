"""The `build` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from torchferry import emulate, packages, targets, terminal
from torchferry.backends import BACKENDS
from torchferry.cli.model import Model
from torchferry.cli.options import check_folder, split_targets
from torchferry.errors import EmulatorError
from torchferry.targets import Target

if TYPE_CHECKING:
    from torchferry.api.library import Library

_AUTO_VERIFY_SECONDS = 5.0
_NOT_RUN = "headers and imports only"


def build(
    model: Model, kind: str, names: Sequence[str], out: Path, version: str, verify: str
) -> None:
    options, chosen = model.options, packages.choose_targets(kind, split_targets(names) or None)
    packages.check_request(kind, "model" if options.name is None else options.name, version, chosen)
    check_folder("--out", out)
    if verify == "always":
        for target in chosen:
            emulate.runner(target)

    with terminal.progress() as step:
        library = model.compile(step, lambda name: packages.check_request(kind, name, version))
        # Every check comes before the first package, so that a failure leaves none.
        checks = [_check(library, target, verify) for target in chosen]
        step(f"Writing to {out}")
        files = library.package(kind, [target.name for target in chosen], out, version)
    written = [(str(file), terminal.format_size(_size(file))) for file in files]
    if packages.KINDS[kind].has_file_per_target:
        rows = [(*row, check) for row, check in zip(written, checks, strict=True)]
        terminal.table(("file", "size", "checked"), rows)
    else:
        terminal.table(("file", "size"), written)
        names = [target.name for target in chosen]
        terminal.table(("target", "checked"), list(zip(names, checks, strict=True)))
    for error in library.losses:
        terminal.say(f"{options.quantize} cost {error}")


def _size(path: Path) -> int:
    return sum(file.lstat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def _check(library: "Library", target: Target, verify: str) -> str:
    """Build the target's library, run it if `verify` says so, and say what was done."""
    library.build(target.name)
    if verify == "never":
        return f"{_NOT_RUN} (--verify never)"
    if verify == "auto":
        try:
            seconds = library.estimate_verify_seconds(target.name)
        except EmulatorError as error:
            return f"{_NOT_RUN} ({error})"
        if seconds > _AUTO_VERIFY_SECONDS:
            return f"{_NOT_RUN} (--verify always: about {terminal.format_duration(seconds)})"
    has_no_library = BACKENDS[library.backend].takes_library and target != targets.host()
    try:
        report = library.verify(target.name, backend="cpu" if has_no_library else None)
    except EmulatorError as error:  # such as a missing stand-in for Accelerate
        if verify == "always":
            raise
        return f"{_NOT_RUN} ({error})"
    backend = "" if library.backend == "cpu" else f"; {report.backend_in_brief}"
    return f"{report.verdict} {report.how} ({report.figures}{backend})"

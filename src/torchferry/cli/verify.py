"""The `verify` command."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from torchferry import emulate, targets, terminal
from torchferry.backends import BACKENDS
from torchferry.bindings.python.fallback import FallbackWarning
from torchferry.cli.model import Model, Step
from torchferry.cli.options import split_targets
from torchferry.errors import (
    BackendError,
    BuildError,
    EmulatorError,
    Error,
    MismatchError,
    UsageError,
)
from torchferry.formats import input_files
from torchferry.targets import Target

if TYPE_CHECKING:
    from torchferry.check.report import Report


def verify(
    models: Sequence[Model],
    names: Sequence[str],
    cpu: str | None,
    paths: Sequence[Path],
    method: str | None,
) -> None:
    chosen = targets.resolve(split_targets(names)) if names else []
    for target in chosen or [targets.host()]:
        emulate.runner(target, cpu)
    if method and not paths:
        raise UsageError("--method says where files of inputs go, and none are given")
    files = [input_files.read(path) for path in paths]

    outcomes: list[Report | Error] = []
    try:
        with terminal.progress() as step:
            for model in models:
                outcomes.extend(_verified(model, step, chosen, cpu, files, method))
    finally:
        for outcome in outcomes:
            if not isinstance(outcome, Error):
                terminal.say(str(outcome))
    failures = [outcome for outcome in outcomes if isinstance(outcome, Error)]
    if failures:
        raise type(failures[0])("\n".join(map(str, failures)))


def _verified(
    model: Model,
    step: Step,
    chosen: Sequence[Target],
    cpu: str | None,
    files: Sequence[input_files.InputFile],
    method: str | None,
) -> Iterator["Report | Error"]:
    """A failed check is an outcome, so that the other targets and back ends get their turn."""
    label = "" if model.backend == "cpu" else f"{model.backend}: "
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*, verify for ", FallbackWarning)  # as we will
            library, calls = model.compile(step), None
    except (MismatchError, BackendError) as error:
        yield type(error)(f"{label}{error}")
        return
    if files:
        entry = input_files.choose_method(library.signature, method, files)
        method, calls = entry["name"], input_files.arrange_calls(files, entry["inputs"])
    for target in chosen or [BACKENDS[model.backend].nearest_target()]:
        try:
            yield library.verify(target.name, cpu, inputs=calls, method=method, flat=True)
        except (MismatchError, BackendError, BuildError, EmulatorError) as error:
            yield type(error)(f"{label}{error}")

"""Keeps tracing on the path that eager takes, and refuses a trace that may have left it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import torch
from torch.overrides import TorchFunctionMode

from torchferry.capture.compat import Phase, patched
from torchferry.capture.compat.symbolic import arose_in_dynamo, is_data_dependence
from torchferry.capture.dry_run.hidden_state import other_readings
from torchferry.capture.dry_run.introspection import TracerHider
from torchferry.capture.dry_run.runner import READS, DryRun
from torchferry.capture.example_inputs import is_mask, with_padding
from torchferry.capture.user_code import Site, calling_site, is_users, site_of
from torchferry.errors import UnsupportedError

_Trace = TypeVar("_Trace")
Watch = Callable[[], AbstractContextManager[None]]
"""A tracer enters it just around the user's function."""
_ADVICE = "use torch.where or torch.cond"


class _Watching(TorchFunctionMode):
    def __init__(self, hider: TracerHider | None = None) -> None:
        super().__init__()
        self._hider = hider
        self.reads: set[Site | None] = set()
        self.errors: list[Exception] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():  # in a branch or a loop, where nothing is caught
            return func(*args, **(kwargs or {}))
        try:
            result = func(*args, **(kwargs or {}))
        except Exception as error:
            self.errors.append(error)
            raise
        if getattr(func, "__name__", "") in READS:
            self.reads.add(calling_site())
        return result

    @contextlib.contextmanager
    def around(self) -> Iterator[None]:
        hider = self._hider.hiding() if self._hider else contextlib.nullcontext()
        with patched(Phase.WATCHING_ERRORS, self.errors), hider, self:
            yield


def _refuse_caught_errors(dry_run: DryRun, watching: _Watching) -> None:
    lines = {(site.code, site.line) for site in dry_run.first.failures if site}
    for error in watching.errors:
        is_caught = error.__traceback__ and is_users(error.__traceback__.tb_frame)
        site = site_of(error) if is_caught else None
        if site and (site.code, site.line) not in lines:
            raise UnsupportedError(
                "the model catches an error that only tracing raises, so the library would always "
                f"take the `except` path. If Python tests a tensor there, {_ADVICE}\n  {site}"
            ) from error


@contextlib.contextmanager
def refusing_caught_errors(dry_run: DryRun) -> Iterator[None]:
    """Just around the user's function, for a tracer that does not announce itself."""
    watching = _Watching()
    with watching.around():
        yield
    _refuse_caught_errors(dry_run, watching)


def _refuse_untraced_reads(
    dry_run: DryRun, watching: _Watching, state: Sequence[torch.Tensor]
) -> None:
    """Eager may validate or log what tracing passed over, but not compute with it. The exception
    is a shortcut for a mask that hides nothing, since an input can be made that takes it."""
    lines = {(site.code, site.line) for site in watching.reads if site}
    reads = dry_run.first.reads
    untraced = {site: reads[site] for site in reads if (site.code, site.line) not in lines}
    if not untraced:
        return
    usual = dry_run.outcome(state)
    paths = {usual.result: dry_run.inputs}
    for inputs in _with_other_masks(dry_run.inputs):
        with contextlib.suppress(Exception):  # the model may reject such a mask
            paths.setdefault(dry_run.outcome(state, inputs=inputs).result, inputs)
    for forced, other in other_readings(dry_run, state, usual, untraced):
        if other.result not in paths:
            raise _depends_on_values(next(iter(forced)))
    dry_run.shortcuts = list(paths.values())[1:]


def _with_other_masks(inputs: Sequence[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
    for change in (with_padding, torch.ones_like, torch.zeros_like):
        for at, tensor in enumerate(inputs):
            if is_mask(tensor):
                yield [*inputs[:at], change(tensor), *inputs[at + 1 :]]


def _depends_on_values(site: Site) -> UnsupportedError:
    return UnsupportedError(
        "in eager the answer depends on a tensor's values that Python reads, and while tracing "
        f"the model skips that, as after torch.compiler.is_compiling(); {_ADVICE}\n  {site}"
    )


def traced_as_in_eager(
    dry_run: DryRun, trace: Callable[[Watch], _Trace], state: Sequence[torch.Tensor] = ()
) -> _Trace:
    """The user's code is not told that it is being traced, unless only that lets it be."""
    hider = TracerHider(dry_run.footprint)
    watching = _Watching(hider)
    try:
        traced = trace(watching.around)
    except UnsupportedError as refusal:
        cause = refusal.__cause__ or refusal
        if not (hider.was_needed or arose_in_dynamo(cause)):
            raise
        watching = _Watching()
        traced = trace(watching.around)
        site = site_of(cause) if is_data_dependence(cause) else None
        if site and not any(site.code is read.code for read in dry_run.first.reads):
            raise _depends_on_values(site) from refusal  # through a size that comes from data
    _refuse_caught_errors(dry_run, watching)
    _refuse_untraced_reads(dry_run, watching, state)
    return traced

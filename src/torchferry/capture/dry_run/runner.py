"""Runs a method in eager before it is traced, and watches what its Python does."""

import contextlib
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from torchferry.capture import limits
from torchferry.capture.compat.dispatch import InterceptingOperators, without_dynamo
from torchferry.capture.dry_run.locations import Change, as_written
from torchferry.capture.dry_run.snapshot import Snapshot
from torchferry.capture.dry_run.value_numbering import ValueNumbering
from torchferry.capture.user_code import Footprint, Site, calling_site
from torchferry.errors import UnsupportedError

_TESTS = {"__bool__", "__contains__", "is_nonzero", "equal", "allclose"}
READS = {*_TESTS, "item", "tolist", "numpy", "__array__", "__int__", "__float__", "__index__"}
"""The tensor functions that hand values to Python."""
Forced = Mapping[Site, float]
"""Reads that are to come out otherwise: a test reversed, and any other as if all elements were
this number."""


class _Reading(TorchFunctionMode):
    """Notes where the user's code reads values that vary, and where its operators fail."""

    def __init__(self, numbering: ValueNumbering, forced: Forced) -> None:
        super().__init__()
        self._numbering, self._forced = numbering, forced
        self.reads: dict[Site, bool] = {}
        """With whether each is a test."""
        self.failures: set[Site | None] = set()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        site = calling_site() if name in READS else None
        if site and any(isinstance(x, Tensor) and self._numbering.varies(x) for x in args):
            self.reads[site] = name in _TESTS
            if site in self._forced and name in _TESTS:
                return not func(*args, **kwargs)
            if site in self._forced:
                args = (torch.full(args[0].shape, self._forced[site]).to(args[0].dtype), *args[1:])
        try:
            return func(*args, **kwargs)
        except Exception:
            self.failures.add(calling_site())
            raise


@dataclass(frozen=True)
class Outcome:
    """Of a call, for any values of its inputs."""

    result: Hashable
    left: dict[str, Hashable]
    """What it and the calls before it left changed, by path. The state does not count."""
    changes: list[Change]
    """The state's too."""
    reads: dict[Site, bool]
    failures: set[Site | None]
    """Where operators raised errors that the model caught."""


class DryRun:
    """Every run starts from the model as it is, and leaves it so."""

    def __init__(
        self,
        module: torch.nn.Module,
        call: Callable[[list[Tensor]], Any],
        inputs: Sequence[Tensor],
        footprint: Footprint,
        lent: Iterable[Tensor] = (),
    ) -> None:
        """`call` takes copies of `inputs`, and may write to the tensors that are `lent`."""
        self.module, self.footprint = module, footprint
        self._call, self.inputs, self._lent = call, inputs, list(lent)
        self.shortcuts: list[Sequence[Tensor]] = []
        """Inputs on which eager takes a path of its own, which the build has to check."""
        self._count_operators()
        self.first = self.outcome()
        """With nothing taken for state."""

    def _count_operators(self) -> None:
        """Without value numbering, an endless loop reaches the limit several times sooner."""
        with Snapshot(self.module, self._lent, self.footprint) as snapshot, _quietly():
            if snapshot.saves_parameters:
                with limits.CountingOperators(), snapshot.following():
                    self._call([tensor.clone() for tensor in self.inputs])

    def outcome(
        self,
        state: Sequence[Tensor] = (),
        after: Sequence["DryRun"] = (),
        forced: Forced | None = None,
        inputs: Sequence[Tensor] | None = None,
    ) -> Outcome:
        """The calls that it comes `after` are of the same model, with other inputs. What they do
        to the state is undone. If there are any, it is their reads that are `forced`."""
        kept = set(map(id, state))
        with Snapshot(self.module, self._lent, self.footprint) as snapshot, _quietly():
            numbering = ValueNumbering(self.module.parameters(), snapshot.before_write)
            for number, earlier in enumerate(after):
                label = f"earlier {number}"
                earlier._run(label, earlier.inputs, state, snapshot, numbering, forced or {})
                for change in snapshot.changes():
                    if id(change.old) in kept:
                        change.undo()
            result, reading = self._run(
                "last",
                inputs or self.inputs,
                state,
                snapshot,
                numbering,
                {} if after else forced or {},
            )
            _refuse_what_cannot_repeat(snapshot)
            changes = snapshot.changes()
            left = {c.path: numbering.described(c.new) for c in changes if id(c.old) not in kept}
            updates = [numbering.described(c.new) for c in changes if id(c.old) in kept]
            described = numbering.described(result), tuple(updates)
        return Outcome(described, left, changes, reading.reads, reading.failures)

    def _run(
        self,
        label: str,
        given: Sequence[Tensor],
        state: Sequence[Tensor],
        snapshot: Snapshot,
        numbering: ValueNumbering,
        forced: Forced,
    ) -> tuple[Any, _Reading]:
        inputs = [tensor.clone() for tensor in given]
        numbering.begin(label, [*inputs, *state])
        with (
            InterceptingOperators(numbering.run),
            limits.CountingOperators(),
            _Reading(numbering, forced) as reading,
            snapshot.following(),
        ):
            return self._call(inputs), reading


def _refuse_what_cannot_repeat(snapshot: Snapshot) -> None:
    if snapshot.unseeded:
        raise UnsupportedError(
            f"{draws_refusal('a generator with no seed')}\n  {snapshot.unseeded}"
        )
    for path in snapshot.iterators():
        raise UnsupportedError(
            f"each call may advance the iterator {as_written(path)}, and a library "
            "cannot; count in a tensor given to register_buffer instead"
        )


def draws_refusal(generator: str) -> str:
    return (
        f"each call draws from {generator}, and a library would repeat what was drawn while "
        "tracing; draw from PyTorch's global generator instead, as torch.rand does"
    )


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    with (
        warnings.catch_warnings(action="ignore"),
        torch.random.fork_rng(devices=[]),
        torch.no_grad(),
        without_dynamo(),
    ):
        yield

"""Refuses a model whose calls depend on earlier ones through anything but its state.

A call is run alone, and again after another call. If its result and all that it leaves behind are
the same expressions both times, then by induction no number of calls can matter. That holds for a
cache of constants and for an attribute that is only written, and for nothing that remembers.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from torchferry.aten import AtenMethod
from torchferry.capture.dry_run.locations import GENERATORS, as_written
from torchferry.capture.dry_run.runner import DryRun, Forced, Outcome, draws_refusal
from torchferry.capture.user_code import Site
from torchferry.errors import UnsupportedError

MOST_OTHER_READINGS = 200
_OTHER_NUMBERS = (0.0, 1.0, -1.0, 1e5, math.inf, -math.inf, math.nan)
_MOST_NAMES = 5
_CLOCKS = {"time", "time_ns", "monotonic", "perf_counter", "process_time", "now", "utcnow"}
STATE_ONLY = (
    "only a tensor that keeps its type and shape carries over from call to call; "
    "compute it anew in each call, or give such a tensor to register_buffer"
)
Attribute = tuple[torch.nn.Module, str]


def other_readings(
    dry_run: DryRun, state: Sequence[Tensor], usual: Outcome, sites: dict[Site, bool]
) -> Iterator[tuple[Forced, Outcome]]:
    """The calls in which Python reads something else at one of the sites, and at any that only
    this leads to. A call that raises is left out: that read validates the input."""

    def choices(forced: Forced, reads: dict[Site, bool]) -> list[Forced]:
        numbers = {
            site: _OTHER_NUMBERS[: 1 if is_test else None] for site, is_test in reads.items()
        }
        return [{**forced, site: one} for site, some in numbers.items() for one in some]

    pending, known = choices({}, sites), set(usual.reads)
    for count, forced in enumerate(pending):
        site = next(iter(forced))
        if count == MOST_OTHER_READINGS:
            raise UnsupportedError(f"Python reads tensors' values in too many places, as {site}")
        try:
            outcome = dry_run.outcome(state, forced=forced)
        except UnsupportedError:
            raise
        except (Exception, SystemExit):
            continue
        yield forced, outcome
        pending += choices(forced, {k: x for k, x in outcome.reads.items() if k not in known})
        known |= outcome.reads.keys()


def _differing(one: Outcome, other: Outcome) -> list[str]:
    return [path for path in one.left | other.left if one.left.get(path) != other.left.get(path)]


def _histories(
    changing: Sequence[DryRun], state: Sequence[Tensor], outcomes: Mapping[DryRun, Outcome]
) -> Iterator[tuple[Sequence[DryRun], Forced]]:
    """Only tensors are numbered, so a number that follows what Python reads is made to differ."""
    yield from (([method], {}) for method in changing)
    if len(changing) > 1:
        yield changing, {}
    for method in changing:
        usual = outcomes[method]
        for forced, other in other_readings(method, state, usual, usual.reads):
            if other.left != usual.left:
                yield [method], forced


def _remembered(methods: Sequence[DryRun], state: Sequence[Tensor]) -> list[str]:
    """The paths through which one call reaches another."""
    changing = [one for one in methods if changed_paths(one, state)]
    outcomes = {method: method.outcome(state) for method in methods if changing}
    for history, forced in _histories(changing, state, outcomes):
        for method, alone in outcomes.items():
            try:
                later = method.outcome(state, history, forced)
            except UnsupportedError:
                raise
            except Exception:  # such as in a branch that only later calls take
                return [path for one in history for path in changed_paths(one, state)]
            differing = _differing(alone, later)
            if history != [method] or forced:  # the others may leave things of their own
                differing = [path for path in differing if path in alone.left]
            if differing or later.result != alone.result:
                return differing or list(later.left)
    return []


def _refuse_clocks(method: DryRun) -> None:
    has_clock = any(_CLOCKS.intersection(code.co_names) for code in method.footprint)
    if has_clock and method.outcome().result != method.first.result:
        raise UnsupportedError(
            "the model computes with the clock, and a library would keep the time at which it was "
            "traced; pass the time as an input"
        )


class HiddenState:
    """Of the methods of one model."""

    def __init__(self, methods: Sequence[DryRun]) -> None:
        self._methods = methods
        self._found: dict[frozenset[int], list[str]] = {}
        """By the ids of the tensors that were taken for state. Each search runs the model often."""

    def _paths(self, state: Sequence[Tensor]) -> list[str]:
        if (key := frozenset(map(id, state))) not in self._found:
            self._found[key] = list(dict.fromkeys(_remembered(self._methods, state)))
        return self._found[key]

    def refuse_all_but(self, state: Sequence[Tensor]) -> None:
        paths = self._paths(state)
        for change in (change for method in self._methods for change in method.first.changes):
            if isinstance(change.new, GENERATORS) and change.path in paths:
                raise UnsupportedError(draws_refusal(as_written(change.path)))
        if paths:
            raise UnsupportedError(
                f"a call changes {_listed(paths)}, which later calls may depend on, "
                f"but {STATE_ONLY}"
            )
        for method in self._methods:
            _refuse_clocks(method)

    def attributes_to_keep(self) -> list[Attribute]:
        """The plain tensor attributes that have to be state. Refuses whatever else would."""
        module = self._methods[0].module
        state = registered(module)
        remembers = bool(self._paths(state))
        changes = [change for method in self._methods for change in method.first.changes]
        # Export cannot write to a constant, so a scratch tensor is state too.
        changed = {id(x.old) for x in changes if remembers or x.old is x.new}
        changed -= set(map(id, state))
        changed -= {id(one.old) for one in changes if not _is_alike(one.old, one.new)}
        found = [
            (part, name, value)
            for part in module.modules()
            for name, value in vars(part).items()
            if id(value) in changed and not any(_overlap(one, value) for one in state)
        ]
        holders = Counter(id(value) for _, _, value in found)
        attributes = [(part, name) for part, name, value in found if holders[id(value)] == 1]
        if remembers:
            self.refuse_all_but(state + [getattr(*one) for one in attributes])
        return attributes


def refuse_views_of_state(methods: Sequence[AtenMethod]) -> None:
    """In eager a view that was made earlier follows the state; a library would keep it as it is."""
    stored = [(path, x, bool(n.users)) for one in methods for n, (path, x) in one.stored.items()]
    updated = {path for one in methods for path in one.updates}
    state = {path: tensor for path, tensor, _ in stored if path in updated and tensor.numel()}
    for path, tensor, is_read in stored if state else ():
        for name, other in state.items():
            if is_read and path != name and tensor is not other and _overlap(tensor, other):
                raise UnsupportedError(
                    f"{path} shares memory with {name}, which calls change; take the view in "
                    "the method, or clone it"
                )


def _overlap(one: Tensor, other: Tensor) -> bool:
    if not all(x.numel() and x.layout == torch.strided for x in (one, other)):
        return False
    (start, end), (other_start, other_end) = memory_span(one), memory_span(other)
    return start < other_end and other_start < end


def memory_span(tensor: Tensor) -> tuple[int, int]:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


def _listed(paths: Sequence[str]) -> str:
    names = list(map(as_written, paths))
    return ", ".join(names[:_MOST_NAMES]) + " and more" * (len(names) > _MOST_NAMES)


def changed_paths(method: DryRun, state: Sequence[Tensor]) -> list[str]:
    """Besides the state: caches, and attributes that are only written."""
    kept = set(map(id, state))
    return [as_written(one.path) for one in method.first.changes if id(one.old) not in kept]


def registered(module: torch.nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


def _is_alike(old: object, new: object) -> bool:
    if not (isinstance(old, Tensor) and isinstance(new, Tensor)):
        return False
    return (old.dtype, old.shape) == (new.dtype, new.shape) and not old.requires_grad

"""Which back end runs each step: as planned, or as a session recorded it."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from torchferry.artifact.step_facts import StepFacts
from torchferry.backends import BACKENDS
from torchferry.bindings.python.abi import NOT_RUN, RAN_ON_BACKEND, RAN_ON_CPU

_WIDTH = 100
_FOR_THESE_INPUTS = "passed over for these inputs"


@dataclass(frozen=True)
class Placement:
    """A step that ran on both sides, in different calls, has one for each."""

    method: str
    step: int
    operators: Sequence[str]
    backend: str
    kernel: str
    reason: str = ""
    """Why it is on the CPU, if the library has another back end."""


def _placed(
    method: str, number: int, step: StepFacts, backend: str, runner: int, excuse: str
) -> Placement:
    if runner == RAN_ON_BACKEND:
        return Placement(method, number, step.names, backend, step.offloaded or step.kernel)
    if BACKENDS[backend].offloader is None:
        return Placement(method, number, step.names, backend, step.kernel)
    declined = step.declined or f"{backend} has no such kernel"
    reason = excuse or (_FOR_THESE_INPUTS if step.offloaded else declined)
    return Placement(method, number, step.names, "cpu", step.kernel, reason)


def planned(method: str, steps: Sequence[StepFacts], backend: str) -> list[Placement]:
    return [
        _placed(method, number, step, backend, RAN_ON_BACKEND if step.offloaded else RAN_ON_CPU, "")
        for number, step in enumerate(steps)
    ]


def recorded(
    steps: Mapping[str, Sequence[StepFacts]],
    backend: str,
    records: Iterable[Mapping[str, Sequence[int]]],
    excuse: str = "",
) -> list[Placement]:
    """`records` are what `session_runners` said after each call. `excuse` says why the back end was
    off, if it was. Steps that never ran are left out."""
    seen = {
        (method, number, runner)
        for record in records
        for method, runners in record.items()
        for number, runner in enumerate(runners)
        if runner != NOT_RUN
    }
    return [
        _placed(method, number, steps[method][number], backend, runner, excuse)
        for method, number, runner in sorted(seen)
    ]


def _counted(placements: Iterable[Placement]) -> str:
    counts = Counter(name for one in placements for name in one.operators)
    return ", ".join(f"{n} x {name}" if n > 1 else name for name, n in counts.most_common())


def _wrapped(text: str, indent: str) -> Iterator[str]:
    unbroken = text.replace(" x ", "\0x\0")
    for line in textwrap.wrap(
        unbroken, _WIDTH, initial_indent=indent, subsequent_indent=indent + "    "
    ):
        yield line.replace("\0", " ")


def summary(placements: Sequence[Placement], backend: str, verb: str) -> list[str]:
    """Indented lines: the operators of each back end, and of each reason to stay on the CPU."""
    total = len({(one.method, one.step) for one in placements})
    taken = [one for one in placements if one.backend == backend]
    by_reason = defaultdict(list)
    for one in placements:
        if one.backend != backend:
            by_reason[one.reason].append(one)
    share = f"{backend} {verb} {len(taken)} of {total} step{'s' * (total != 1)}"
    lines = [*_wrapped(f"{share}: {_counted(taken)}" if taken else share, "  ")]
    for reason, left in sorted(by_reason.items(), key=lambda pair: -len(pair[1])):
        why = f" ({reason})" if reason else ""
        lines += _wrapped(f"cpu {verb} {len(left)}{why}: {_counted(left)}", "  ")
    return lines

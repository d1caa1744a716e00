"""Where a call's time goes, step by step."""

import ctypes
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torchferry.artifact import placement
from torchferry.artifact.step_facts import StepFacts
from torchferry.bench.timing import seconds_of_calls
from torchferry.bindings.python.native import NativeSession

_Observer = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32)
MOST_SECONDS = 2.0
Interval = tuple[int, int]
"""A step's number, and the nanoseconds that it took."""


@dataclass(frozen=True)
class StepTime:
    step: int
    kernel: str
    operators: str
    result: str
    seconds: float
    """In one call, with all rounds of a loop together: the median of the calls."""
    flops: int | None
    """Only of tuned matmuls and attention, whose count is exact."""
    backend: str = "cpu"
    reason: str = ""
    """Why it ran on the CPU, if the library has another back end."""


@dataclass(frozen=True)
class Profile:
    steps: Sequence[StepTime]
    last_call: Sequence[Interval]
    placements: Sequence[placement.Placement] = ()

    def trace(self) -> dict[str, Any]:
        """The last call in the Trace Event format, with the profiler's own time left out."""
        by_number, events, start = {step.step: step for step in self.steps}, [], 0
        for number, length in self.last_call:
            step = by_number[number]
            times = {"ph": "X", "pid": 1, "tid": 1, "ts": start / 1e3, "dur": length / 1e3}
            facts = {"step": number, "operators": step.operators, "result": step.result}
            facts["backend"] = step.backend
            events.append({"name": step.kernel, **times, "args": facts})
            start += length
        return {"traceEvents": events, "displayTimeUnit": "ms"}


def _observed(
    session: NativeSession, run: Callable[[], object], seconds: float
) -> list[list[Interval]]:
    calls: list[list[Interval]] = []
    current = started = 0

    def observe(_context: object, step: int) -> None:
        nonlocal current, started
        if step < 0:
            calls[-1].append((current, time.perf_counter_ns() - started))
        else:
            current, started = step, time.perf_counter_ns()

    def call() -> None:
        calls.append([])
        run()

    observer = _Observer(observe)
    session.observe(observer)
    try:
        seconds_of_calls(call, min(seconds, MOST_SECONDS))
    finally:
        session.observe(None)
    return calls


def profile(
    session: NativeSession,
    run: Callable[[], object],
    facts: Sequence[StepFacts],
    sizes: Mapping[str, int],
    seconds: float,
    method: str = "forward",
) -> Profile:
    calls = _observed(session, run, seconds)
    times: defaultdict[int, list[int]] = defaultdict(lambda: [0] * len(calls))
    for number, intervals in enumerate(calls):
        for step, length in intervals:
            times[step][number] += length
    backend = session.description["backend"]
    fallback_reason = "" if session.backend == backend else session.backend_notice or "switched off"
    record = {method: session.runners(method)}
    ran = {
        one.step: one
        for one in placement.recorded({method: facts}, backend, [record], fallback_reason)
    }
    rounds = Counter(step for step, _ in calls[-1])
    steps = []
    for number in sorted(times):
        fact, one = facts[number], ran[number]
        flops = None if fact.flops is None else fact.flops.evaluate(sizes) * rounds[number]
        median = statistics.median(times[number]) / 1e9
        steps.append(
            StepTime(
                number,
                one.kernel,
                fact.operators,
                fact.result,
                median,
                flops,
                one.backend,
                one.reason,
            )
        )
    return Profile(steps, calls[-1], list(ran.values()))

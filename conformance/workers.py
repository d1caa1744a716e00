"""Runs checks in other processes, so that a crash or a hang is an outcome like any other."""

import faulthandler
import functools
import multiprocessing
import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from conformance.outcomes import Outcome, Settings, Verdict

Check = Callable[[str], Outcome]
MOST_SECONDS = 600


def _check_operator(settings: Settings, name: str) -> Outcome:
    # Only workers import op_db: it is slow to load, and freezes some of PyTorch's global flags.
    from conformance.checking import check

    return check(name, settings)


def operator_check(settings: Settings) -> Check:
    return functools.partial(_check_operator, settings)


def _watched(check: Check, name: str, seconds: float) -> Outcome:
    faulthandler.enable()
    faulthandler.dump_traceback_later(seconds, exit=True)
    try:
        return check(name)
    finally:
        faulthandler.cancel_dump_traceback_later()


def _new_worker() -> ProcessPoolExecutor:
    """A pool of one, since the death of any worker breaks its whole pool."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def run(
    check: Check, names: Sequence[str], jobs: int = 1, seconds: float = MOST_SECONDS
) -> Iterator[Outcome]:
    """The outcomes, in the order of the names."""
    idle: queue.SimpleQueue[ProcessPoolExecutor] = queue.SimpleQueue()
    for _ in range(jobs):
        idle.put(_new_worker())

    def outcome(name: str) -> Outcome:
        worker = idle.get()
        try:
            return worker.submit(_watched, check, name, seconds).result()
        except BrokenProcessPool:
            worker.shutdown()
            worker = _new_worker()
            reason = f"the process died, or hung for {seconds:g} seconds"
            return Outcome(name, Verdict.crashed, reason)
        finally:
            idle.put(worker)

    try:
        with ThreadPoolExecutor(jobs) as threads:
            yield from threads.map(outcome, names)
    finally:
        while not idle.empty():
            idle.get().shutdown()

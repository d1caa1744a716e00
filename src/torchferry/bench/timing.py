"""Times calls against one another, and against the processor's limit."""

import ctypes
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from torchferry import kernels, toolchain
from torchferry.files import OwnedFolder
from torchferry.kernels.isa import ISAS
from torchferry.kernels.peak import flops_per_round, peak_unit
from torchferry.quant import FORMATS, format_named
from torchferry.runtime.modules import collect
from torchferry.targets import host

TURNS = 5
PAUSE = 0.1
"""Every runtime's threads spin for a while after a call."""
_PEAK_ROUNDS, _PEAK_TRIALS = 1_500_000, 40


def seconds_of_calls(run: Callable[[], object], seconds: float) -> list[float]:
    """One call at the least."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        run()
        times.append(time.perf_counter() - start)
    return times


def median_seconds(
    runs: Sequence[Callable[[], object]], seconds: float, turns: int = TURNS
) -> list[float]:
    """Each gets `seconds`, in turns, so that a noisy moment on the machine falls on all."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(turns):
        for run, own in zip(runs, times, strict=True):
            time.sleep(PAUSE * (len(runs) > 1))
            run()
            own += seconds_of_calls(run, seconds / turns)
    return list(map(statistics.median, times))


def peak_flops(isa_name: str, threads: int) -> float:
    """Float32 operations a second, on so many threads at once: the best of several trials."""
    quantized = filter(None, (format_named(name).kernels for name in FORMATS))
    isas = {variant.name: variant.isa for own in quantized for variant in own.variants}
    isa = (isas | {isa.name: isa for isa in ISAS})[isa_name]
    sources = collect(kernels.DRIVERS)
    headers = {name: text for name, text in sources.items() if name.endswith(".h")}
    folder = OwnedFolder()
    path = folder.path / host().library_file("peak")
    toolchain.build_library("peak", headers | {"peak.c": peak_unit(isa)}, host(), path)
    loop = ctypes.CDLL(str(path)).peak_api

    def spin(_thread: int) -> None:
        loop(ctypes.c_int64(_PEAK_ROUNDS), (ctypes.c_float * 64)())

    with ThreadPoolExecutor(threads) as pool:
        trials = [
            seconds_of_calls(lambda: list(pool.map(spin, range(threads))), 0)[0]
            for _ in range(_PEAK_TRIALS)
        ]
    return threads * _PEAK_ROUNDS * flops_per_round(isa) / min(trials)

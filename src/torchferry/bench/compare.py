"""Times a library beside eager PyTorch, and beside whichever other runtimes are installed."""

import contextlib
import io
import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torchferry.artifact.artifact import Artifact
from torchferry.bench import timing
from torchferry.bench.peers import PEERS, Peer
from torchferry.bench.profile import Profile, profile
from torchferry.bindings.python.native import NativeSession
from torchferry.capture.captured import Captured
from torchferry.check.checker import Checker
from torchferry.check.tolerance import Sample, largest_error
from torchferry.errors import in_brief
from torchferry.halves import as_tensor


@dataclass(frozen=True)
class PeerTime:
    name: str
    seconds: float | None
    problem: str = ""
    """Why it was not timed."""


@dataclass(frozen=True)
class Benchmark:
    method: str
    threads: int
    isa: str
    seconds: float
    """The median of a call."""
    peak_flops: float
    """The float32 operations a second that this machine was measured to reach on these threads."""
    profile: Profile
    rivals: Sequence[PeerTime]
    backend: str = "cpu"
    """The one in use after the last call."""
    notice: str | None = None
    """Why the CPU kernels ran in place of the library's back end, if they did."""
    beside: Sequence["Benchmark"] = ()


class _Flat(torch.nn.Module):
    """A method as other converters want it: tensors in, and a tuple of tensors out."""

    def __init__(self, method: Captured) -> None:
        super().__init__()
        self.eager, self.structure, self.training = method.eager, method.structure, False

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        args, kwargs = self.structure.call_with(tensors)
        return tuple(self.structure.tensors_of(self.eager(*args, **kwargs)))


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Converters have much to say, and none of it is the user's concern here."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(before)


def _checked_run(
    peer: Peer, module: _Flat, sample: Sample, threads: int, folder: Path
) -> Callable[[], Any]:
    with quietly():
        peer.convert(module, tuple(map(as_tensor, sample.inputs)), folder / peer.file)
        run = partial(peer.load(folder / peer.file, threads), sample.inputs)
    largest_error(sample, list(map(np.asarray, run())), "its answer is wrong")
    return run


def _profiled(
    session: NativeSession,
    artifact: Artifact,
    sample: Sample,
    threads: int,
    median: float,
    seconds: float,
) -> Benchmark:
    run, facts = partial(session.run, sample.method, sample.inputs), artifact.facts[sample.method]
    sizes = facts.sizes_for([array.shape for array in sample.inputs])
    return Benchmark(
        method=sample.method,
        threads=threads,
        isa=session.isa,
        seconds=median,
        peak_flops=timing.peak_flops(session.isa, threads),
        profile=profile(session, run, facts.steps, sizes, seconds, sample.method),
        rivals=(),
        backend=session.backend,
        notice=session.backend_notice,
    )


def benchmark(
    artifacts: Sequence[Artifact],
    checker: Checker,
    sample: Sample,
    threads: int,
    seconds: float,
    compares: bool,
) -> Benchmark:
    """The first artifact's result, which holds those of the others."""
    module = _Flat(
        checker.method_for_peers(sample.method) if compares else checker.methods[sample.method]
    )
    sessions, say = [(one.open(threads), one) for one in artifacts], artifacts[0].options.say
    ours = [partial(session.run, sample.method, sample.inputs) for session, _ in sessions]
    runs: dict[str, Callable[[], Any]] = {}
    failures = []
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="torchferry-")))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        for peer in (peer for peer in PEERS if compares and peer.is_installed):
            say(f"Converting for {peer.name}")
            try:
                with checker.running():
                    runs[peer.title] = _checked_run(peer, module, sample, threads, folder)
            except Exception as error:  # whatever another runtime raises is a result
                failures.append(PeerTime(peer.title, None, in_brief(error)))
        if compares:
            inputs = [as_tensor(array.copy()) for array in sample.inputs]
            runs[f"PyTorch {torch.__version__}, eager"] = partial(module, *inputs)
        say("Timing")
        torch.set_num_threads(threads)
        with checker.running():
            medians = timing.median_seconds([*ours, *runs.values()], seconds)
    first, *beside = (
        _profiled(*opened, sample, threads, median, seconds)
        for opened, median in zip(sessions, medians, strict=False)
    )
    rivals = [*map(PeerTime, runs, medians[len(ours) :]), *failures]
    return replace(first, rivals=rivals, beside=beside)

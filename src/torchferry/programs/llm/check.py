"""transformers' answers for a language model, in place of those of the general oracle."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np
import torch

from torchferry import emulate
from torchferry.artifact.session import Session
from torchferry.capture.captured import Captured
from torchferry.capture.compat import torch_lock
from torchferry.check.eager import Oracle
from torchferry.check.precision import precision_of
from torchferry.check.tolerance import TOLERANCE, Sample, largest_error
from torchferry.errors import MismatchError, UsageError, in_brief
from torchferry.ir.graph import Graph
from torchferry.ir.value import Array
from torchferry.programs.llm.capture.modules import Reference
from torchferry.programs.llm.capture.operators import Replay
from torchferry.targets import host

CALL_LENGTHS = (11, 7, 1, 1)
"""A prompt, a second chunk, and two steps of decoding."""
GENERATION_LENGTHS = [3, 1, 1, 1]
"""The calls that `verify` has the library make by itself, each of which gives a token."""


def _spans(context: int, chunk: int, least_rows: int) -> list[tuple[int, int]]:
    """Where there is room, the prompt has the `least_rows` that give the back end work."""
    lengths = [min(length, chunk, max(context // 3, 1)) for length in CALL_LENGTHS]
    if lengths[0] < least_rows <= min(chunk, context - sum(lengths[1:])):
        lengths[0] = least_rows
    ends = [end for end in accumulate(lengths) if end <= context]
    return list(zip([0, *ends], ends, strict=False))


class LlmOracle(Oracle):
    """Its samples are calls that follow one another along `ids`."""

    def __init__(
        self, method: Captured, ids: Sequence[int], context: int, chunk: int, least_rows: int
    ) -> None:
        assert isinstance(method.eager, Reference)
        self._reference, self.method = method.eager, method
        self.methods = {method.aten.name: method}
        spans = _spans(context, chunk, least_rows)
        count = spans[-1][1]
        tokens = np.resize(np.array(ids, np.int64), count)
        try:
            logits = self._reference.logits(torch.from_numpy(tokens), count).numpy()
        except Exception as error:
            raise UsageError(f"the model fails in transformers: {in_brief(error)}") from error
        if not np.isfinite(logits).all():
            raise UsageError("the model's logits are not finite in transformers; check its weights")
        self.samples = [
            self._sample(tokens[start:end], np.array(start, np.int64), logits[end - 1])
            for start, end in spans
        ]

    def samples_for(self, method: str, calls: Sequence[Sequence[torch.Tensor]]) -> list[Sample]:
        try:
            with self.running():
                return [
                    self._sample(ids.numpy(), start.numpy(), self._reference(ids, start).numpy())
                    for ids, start in calls
                ]
        except Exception as error:
            raise UsageError(f"the model fails in eager on these inputs: {error}") from error

    def check(self, session: Session, graphs: Sequence[Graph]) -> None:
        """The second round finds a cache that is filled further than it should read."""
        twice = self.samples * 2
        outputs = (session.run_flat(sample.method, sample.inputs) for sample in twice)
        self.compare(twice, outputs, "on a prompt and its continuation", emulate.runner(host()))

    @property
    def prompt(self) -> list[int]:
        return list(self.samples[0].inputs[0][: GENERATION_LENGTHS[0]].tolist())

    def check_tokens(
        self,
        tokens: Sequence[int],
        context: str,
        quantized: Session | None = None,
        slack: float = TOLERANCE,
    ) -> None:
        """Each must be transformers' likeliest after those before it, or so near to that one that
        the permitted error of the logits can swap them. That error, in a `quantized` library, is
        twice its own on this machine, and the `slack`."""
        ids = [*self.prompt, *tokens[:-1]]
        expected = self._reference.logits(torch.tensor(ids), len(tokens)).numpy()
        allowed = slack * np.abs(expected).max(1)
        if quantized:
            calls = ([np.array([one]), np.array(at)] for at, one in enumerate(ids))
            here = np.stack([quantized.run_flat("forward", call)[0] for call in calls])
            differences = here[-len(tokens) :] - expected
            allowed += np.ptp(differences, axis=1)
        for number, (token, logits) in enumerate(zip(tokens, expected, strict=True)):
            if logits.max() - logits[token] > 2 * allowed[number]:
                raise MismatchError(
                    f"{context}: after the ids {[*self.prompt, *tokens[:number]]}, the library "
                    f"generates {token} and transformers {logits.argmax()}"
                )

    def check_trace(self, samples: Sequence[Sample]) -> None:
        """Holds the traced graph to float32's standard, without building it."""
        replay = Replay(self.method.aten)
        try:
            with torch.no_grad(), precision_of(self.method.aten):
                for sample in samples:
                    logits = replay.logits(*map(torch.from_numpy, sample.inputs))
                    largest_error(sample, [logits.numpy()], "as traced")
        except MismatchError as error:
            raise MismatchError(
                f"{error}\nThe model does something that attention over a cache does not "
                "capture, or its weights were edited."
            ) from None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with torch_lock():
            self._reference.history = self._reference.history[:0]
            yield

    def _sample(self, ids: Array, start: Array, logits: Array) -> Sample:
        (name,) = self.method.aten.outputs
        return Sample(self.method.aten.name, [ids.copy(), start.copy()], {name: logits.copy()})

    def _cause(
        self, samples: Sequence[Sample], got: Sequence[Array], runner: emulate.Runner
    ) -> str:
        self.check_trace(samples)
        return "PyTorch gives the right answer for the traced graph, so the library is at fault."

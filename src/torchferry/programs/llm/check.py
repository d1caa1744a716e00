"""Checks a language model's logits, tokens and tokenizer against transformers."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from torchferry import emulate
from torchferry.artifact.artifact import Artifact
from torchferry.aten import AtenMethod
from torchferry.capture.captured import Captured
from torchferry.capture.compat import torch_lock
from torchferry.capture.kv_cache import Replay
from torchferry.check.checker import Checker
from torchferry.check.precision import precision_of
from torchferry.check.quant_error import QuantError
from torchferry.check.quantization.evaluator import Outputs, QuantEvaluator
from torchferry.check.report import Checked
from torchferry.check.tolerance import TOLERANCE, Sample, largest_error
from torchferry.errors import MismatchError, UsageError, in_brief
from torchferry.ir.graph import Graph
from torchferry.ir.value import Array
from torchferry.programs.llm.capture.modules import Reference
from torchferry.programs.llm.procedures import NEXT, START_IDS
from torchferry.quant import llm_formats

CALL_LENGTHS = (11, 7, 1, 1)
"""A prompt, a second chunk, and two steps of decoding."""
GENERATED_TOKENS, _PROMPT_TOKENS = 4, 3
RunFlat = Callable[[str, Sequence[Any]], list[Array]]


def _spans(context: int, chunk: int, least_rows: int) -> list[tuple[int, int]]:
    """Where there is room, the prompt has the `least_rows` that give the back end work."""
    lengths = [min(length, chunk, max(context // 3, 1)) for length in CALL_LENGTHS]
    if lengths[0] < least_rows <= min(chunk, context - sum(lengths[1:])):
        lengths[0] = least_rows
    ends = [end for end in accumulate(lengths) if end <= context]
    return list(zip([0, *ends], ends, strict=False))


def _greedy_calls(prompt: Sequence[int]) -> list[emulate.Call]:
    """To `llm.next`, generation 0 is the latest."""
    given = {"ids": prompt, "max_tokens": GENERATED_TOKENS, "stop_at_eos": False}
    inputs = [
        np.array(given.get(one.name, one.default), tensor.dtype)
        for one in START_IDS.inputs
        for tensor in one.tensors
    ]
    steps = [emulate.Call(NEXT.name, [np.array(0)])] * GENERATED_TOKENS
    return [emulate.Call(START_IDS.name, inputs), *steps]


def _centred(rows: Iterable[Array]) -> Array:
    stacked = np.stack(list(rows))
    return np.asarray(stacked - stacked.mean(1, keepdims=True))


class _LogitsEvaluator(QuantEvaluator):
    def __init__(
        self, methods: Mapping[str, AtenMethod], samples: Sequence[Sample], quantize: str
    ) -> None:
        super().__init__(methods, samples, quantize)
        self.format = llm_formats()[quantize].name

    def errors(self, samples: Sequence[Sample], outputs: Outputs) -> list[QuantError]:
        """One for all calls. Logits are taken less their mean, which no probability depends on."""
        (name,) = samples[0].outputs
        expected = _centred(one.outputs[name] for one in samples)
        got = _centred(logits for (logits,) in outputs)
        return [self._measured(samples[0].method, name, got, expected)]


class LlmChecker(Checker):
    """Its samples are calls that follow one another along `ids`."""

    def __init__(
        self,
        method: Captured,
        ids: Sequence[int],
        context: int,
        chunk: int,
        least_rows: int,
        check_text: Callable[[RunFlat], None] | None,
    ) -> None:
        assert isinstance(method.eager, Reference)
        super().__init__([method])
        self._reference, self._aten, self._check_text = method.eager, method.aten, check_text
        spans = _spans(context, chunk, least_rows)
        count = spans[-1][1]
        tokens = np.resize(np.array(ids, np.int64), count)
        try:
            logits = self._reference.logits(torch.from_numpy(tokens), count).numpy()
        except Exception as error:
            raise UsageError(f"the model fails in transformers: {in_brief(error)}") from error
        if not np.isfinite(logits).all():
            raise UsageError("the model's logits are not finite in transformers; check its weights")
        self._samples = [
            self._sample(tokens[start:end], np.array(start, np.int64), logits[end - 1])
            for start, end in spans
        ]

    @property
    def samples(self) -> list[Sample]:
        return self._samples

    def samples_for(self, method: str, calls: Sequence[Sequence[torch.Tensor]]) -> list[Sample]:
        try:
            with self.running():
                return [
                    self._sample(ids.numpy(), start.numpy(), self._reference(ids, start).numpy())
                    for ids, start in calls
                ]
        except Exception as error:
            raise UsageError(f"the model fails in eager on these inputs: {error}") from error

    def check(self, artifact: Artifact, graphs: Sequence[Graph]) -> None:
        """The second round finds a cache that is filled further than it should read."""
        artifact.options.say("Checking against transformers")
        with artifact.session() as session:
            context = "on a prompt and its continuation"
            self._compare_here(artifact, session, self.samples * 2, context)

    def check_procedures(self, artifact: Artifact) -> None:
        if self._check_text:
            artifact.options.say("Checking the tokenizer")
            with artifact.session() as session:
                self._check_text(session.run_flat)

    def new_evaluator(self, quantize: str) -> QuantEvaluator:
        return _LogitsEvaluator({self._aten.name: self._aten}, self.samples, quantize)

    def calls(self, samples: Sequence[Sample] | None) -> list[emulate.Call]:
        """Its own trial ends with a few tokens that the library generates by itself."""
        return super().calls(samples) + ([] if samples else _greedy_calls(self._prompt))

    def verdict(
        self,
        artifact: Artifact,
        samples: Sequence[Sample] | None,
        result: emulate.Result,
        runner: emulate.Runner,
    ) -> Checked:
        checked = super().verdict(artifact, samples, result, runner)
        if samples:
            return checked
        ids = (int(outputs[0]) for outputs in result.outputs[-GENERATED_TOKENS:])
        tokens, context = [one for one in ids if one >= 0], f"on {runner.target.name}"
        if not tokens:
            raise MismatchError(f"{context}: the library generates no token")
        self._check_tokens(artifact, tokens, context)
        return replace(checked, tokens=tokens)

    @property
    def _prompt(self) -> list[int]:
        return list(self.samples[0].inputs[0][:_PROMPT_TOKENS].tolist())

    def _check_tokens(self, artifact: Artifact, tokens: Sequence[int], context: str) -> None:
        """Each must be transformers' likeliest after those before it, or so near to that one that
        the permitted error of the logits can swap them. That error, in a quantized library, is
        twice its own on this machine, and the format's slack."""
        ids = [*self._prompt, *tokens[:-1]]
        expected = self._reference.logits(torch.tensor(ids), len(tokens)).numpy()
        slack = self.evaluator.limits.slack if self.evaluator else TOLERANCE
        allowed = slack * np.abs(expected).max(1)
        if self.evaluator:
            inputs = ([np.array([one]), np.array(at)] for at, one in enumerate(ids))
            calls = (emulate.Call("forward", own) for own in inputs)
            here = np.stack([logits for (logits,) in artifact.answers(calls)])
            differences = here[-len(tokens) :] - expected
            allowed += np.ptp(differences, axis=1)
        for number, (token, logits) in enumerate(zip(tokens, expected, strict=True)):
            if logits.max() - logits[token] > 2 * allowed[number]:
                raise MismatchError(
                    f"{context}: after the ids {[*self._prompt, *tokens[:number]]}, the library "
                    f"generates {token} and transformers {logits.argmax()}"
                )

    def check_trace(self, samples: Sequence[Sample]) -> None:
        """Holds the traced graph to float32's standard, without building it."""
        replay = Replay(self._aten)
        try:
            with torch.no_grad(), precision_of(self._aten):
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
        (name,) = self._aten.outputs
        return Sample(self._aten.name, [ids.copy(), start.copy()], {name: logits.copy()})

    def _cause(
        self,
        artifact: Artifact,
        samples: Sequence[Sample],
        got: Sequence[Array],
        runner: emulate.Runner,
    ) -> str:
        self.check_trace(samples)
        return "PyTorch gives the right answer for the traced graph, so the library is at fault."

"""A compiled language model, on this machine."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from torchferry import emulate
from torchferry.api.library import Library
from torchferry.api.pipeline import assemble
from torchferry.artifact.artifact import Progress, Settings
from torchferry.artifact.session import Session, translated
from torchferry.bindings.python import native as binding
from torchferry.bindings.python.llm import Language
from torchferry.capture.captured import Captured
from torchferry.check.report import Checked
from torchferry.check.tolerance import Sample
from torchferry.errors import MismatchError
from torchferry.programs.llm import procedures
from torchferry.programs.llm.check import GENERATION_LENGTHS, LlmOracle
from torchferry.runtime import rng
from torchferry.runtime.extension import Extension


class LlmSession(Language, Session):
    """A session that also generates text."""

    _translated = staticmethod(translated)

    def _native_session(self) -> binding.NativeSession:
        return self._native


class LlmLibrary(Language, Library[LlmSession]):
    """It generates as a session does, in its default one."""

    _translated = staticmethod(translated)

    def _wrapped(self, native: binding.NativeSession) -> LlmSession:
        return LlmSession(native, self._structures)

    def _native_session(self) -> binding.NativeSession:
        return self._default_session()._native

    def _checked(
        self, runner: emulate.Runner, samples: Sequence[Sample], how: Mapping[str, Any]
    ) -> Checked:
        oracle = self._oracle
        if not isinstance(oracle, LlmOracle) or samples is not oracle.samples:
            return super()._checked(runner, samples, how)
        calls = _greedy_calls(oracle.prompt)
        result = self._translation.run(runner, [*samples, *calls], **how)
        checked = self._compared(runner, samples, result)
        ids = (int(outputs[0]) for outputs in result.outputs[len(samples) + 1 :])
        tokens, context = [one for one in ids if one >= 0], f"on {runner.target.name}"
        if not tokens:
            raise MismatchError(f"{context}: the library generates no token")
        if self._judge:
            with self.session() as session:
                oracle.check_tokens(tokens, context, session, self._judge.limits.slack)
        else:
            oracle.check_tokens(tokens, context)
        return replace(checked, tokens=tokens)


def _greedy_calls(prompt: Sequence[int]) -> list[Sample]:
    """To `llm.next`, generation 0 is the latest."""
    count, stop, stop_ends = len(GENERATION_LENGTHS), np.zeros(0, np.uint8), np.zeros(0, np.int64)
    temperature, top_k, top_p, penalty, seed, stop_at_eos = 0.0, 0, 1.0, 1.0, 0, 0
    numbers = prompt, count, temperature, top_k, top_p, penalty, seed, stop_at_eos
    start = Sample("llm.start_ids", [*map(np.array, numbers), stop, stop_ends], {})
    return [start, *[Sample("llm.next", [np.array(0)], {})] * count]


def with_generation(
    settings: Settings, facts: Mapping[str, Any], text: Extension | None
) -> Settings:
    """`facts` becomes the description's key `llm`; `text` is the compiled tokenizer."""
    added = [procedures.extension(facts, text), rng.extension(), *([text] if text else [])]
    return replace(settings, extensions=[*settings.extensions, *added])


def assemble_llm(
    captured: Sequence[Captured],
    facts: Mapping[str, Any],
    text: Extension | None,
    settings: Settings,
    progress: Progress | None,
) -> LlmLibrary:
    return assemble(LlmLibrary, captured, with_generation(settings, facts, text), progress)

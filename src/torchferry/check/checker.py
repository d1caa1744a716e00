"""What holds a library to PyTorch's answers, when it is built and when it is verified."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager

import torch

from torchferry import emulate
from torchferry.artifact.artifact import Artifact
from torchferry.artifact.session import Session
from torchferry.capture.captured import Captured
from torchferry.check.quantization.evaluator import QuantEvaluator, worst
from torchferry.check.report import Checked
from torchferry.check.tolerance import Sample, largest_error
from torchferry.errors import MismatchError, UsageError
from torchferry.ir.graph import Graph
from torchferry.ir.value import Array
from torchferry.targets import host

_ABOUT_SAMPLES = (
    "Give such inputs to the build as samples, and the layers at fault stay in float32."
)


def replayed(session: Session, calls: Iterable[emulate.Call]) -> Iterator[list[Array]]:
    """From the initial state, but over what earlier calls left in the session's working memory.
    A new session's is all zeros, which would hide a kernel that reads before it writes."""
    session.reset()
    return (session.run_flat(call.method, call.inputs) for call in calls)


class Checker(ABC):
    """Where a method takes `samples`, None asks for the checker's own trial."""

    def __init__(self, methods: Sequence[Captured]) -> None:
        self.methods = {method.aten.name: method for method in methods}
        self.evaluator: QuantEvaluator | None = None
        """Set once the library is quantized, which no tolerance allows for."""

    @property
    @abstractmethod
    def samples(self) -> Sequence[Sample]:
        """The examples, in order from the initial state."""

    @abstractmethod
    def samples_for(self, method: str, calls: Sequence[Sequence[torch.Tensor]]) -> list[Sample]:
        """PyTorch's answers, in order from the initial state."""

    @abstractmethod
    def running(self) -> AbstractContextManager[None]:
        """Inside, the user's model is in its initial state. Afterwards it is as it was."""

    @abstractmethod
    def check(self, artifact: Artifact, graphs: Sequence[Graph]) -> None:
        """Raise MismatchError unless the unquantized library is right on this machine."""

    @abstractmethod
    def new_evaluator(self, quantize: str) -> QuantEvaluator: ...

    @abstractmethod
    def _cause(
        self,
        artifact: Artifact,
        samples: Sequence[Sample],
        got: Sequence[Array],
        runner: emulate.Runner,
    ) -> str:
        """Why the last of the samples gave `got`."""

    def check_procedures(self, artifact: Artifact) -> None:  # noqa: B027 (most have none to check)
        """On the library that ships, quantized or not."""

    def method_for_peers(self, name: str) -> Captured:
        """What other runtimes convert, to be timed beside the library."""
        return self.methods[name]

    def example_inputs(self, method: str | None) -> list[Array]:
        for sample in self.samples:
            if method in (None, sample.method):
                return [array.copy() for array in sample.inputs]
        raise UsageError(f"no method {method!r}; the model has {', '.join(self.methods)}")

    def calls(self, samples: Sequence[Sample] | None) -> list[emulate.Call]:
        """What `verify` has a target's library do."""
        return [sample.call for sample in samples or (self.evaluator or self).samples]

    def verdict(
        self,
        artifact: Artifact,
        samples: Sequence[Sample] | None,
        result: emulate.Result,
        runner: emulate.Runner,
    ) -> Checked:
        """Raise MismatchError unless `result` is right for `calls(samples)`."""
        context, evaluator = f"on {runner.target.name}", self.evaluator
        advice = _ABOUT_SAMPLES if samples else ""
        samples = samples or (evaluator or self).samples
        outputs = result.outputs[: len(samples)]
        if not evaluator:
            return Checked(self._compare(artifact, samples, outputs, context, runner), result)
        there = evaluator.errors(samples, outputs)
        here = evaluator.errors(samples, artifact.answers(self.calls(samples)))
        evaluator.compare(here, there, context)
        evaluator.refuse_faults(there, context, advice)
        errors = [one.error for one in there if one.error is not None]
        return Checked(max(errors, default=None), result, losses=worst(there))

    def _compare(
        self,
        artifact: Artifact,
        samples: Sequence[Sample],
        outputs: Iterable[Sequence[Array]],
        context: str,
        runner: emulate.Runner,
    ) -> float:
        """The largest error. A MismatchError says its cause."""
        errors = [0.0]
        for count, (sample, got) in enumerate(zip(samples, outputs, strict=True), 1):
            try:
                errors.append(largest_error(sample, got, context))
            except MismatchError as error:
                cause = self._cause(artifact, samples[:count], got, runner)
                raise MismatchError(f"{error}\n{cause}") from None
        return max(errors)

    def _compare_here(
        self,
        artifact: Artifact,
        session: Session,
        samples: Sequence[Sample],
        context: str,
        advice: str = "",
    ) -> None:
        outputs = replayed(session, (sample.call for sample in samples))
        try:
            self._compare(artifact, samples, outputs, context, emulate.runner(host()))
        except MismatchError as error:
            raise MismatchError(f"{error}\n{advice}".rstrip()) from None

"""Checks a library against eager PyTorch, on the examples and on other values and sizes."""

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial

import torch

from torchferry import emulate
from torchferry.artifact.artifact import Artifact
from torchferry.artifact.session import Session
from torchferry.bindings.python.fallback import warn_caller
from torchferry.capture.captured import Captured
from torchferry.capture.compat import torch_lock
from torchferry.capture.compat.dispatch import is_fake, without_dynamo
from torchferry.capture.dry_run import unchecked_kernels
from torchferry.capture.dry_run.hidden_state import STATE_ONLY
from torchferry.capture.dry_run.snapshot import Snapshot
from torchferry.check import rounding, user_samples
from torchferry.check.bisect import first_wrong_layer
from torchferry.check.checker import Checker, replayed
from torchferry.check.precision import as_output, precision_of
from torchferry.check.probes import Probe, has_loop, other_layouts, probes
from torchferry.check.quantization.evaluator import QuantEvaluator
from torchferry.check.quantization.pictures import natural_calls
from torchferry.check.rng_replay import LibraryRng, library_rng, random_calls
from torchferry.check.tolerance import Sample, matches
from torchferry.errors import (
    Error,
    InputError,
    MismatchError,
    UnsupportedError,
    UsageError,
    in_brief,
)
from torchferry.halves import as_array, as_tensor
from torchferry.ir.graph import Graph
from torchferry.ir.value import Array

Call = tuple[Captured, Sequence[torch.Tensor]]
_RESEEDS = (
    "the model sets PyTorch's random generator, as torch.manual_seed does, and a library cannot; "
    "call session.seed(n) instead, or draw the numbers once and keep them in a buffer"
)
_FAST_PATH = (
    "Under no_grad, PyTorch's attention takes a fast path that gives another answer than its "
    "usual one, as for a mask of floats. The library gives the usual one; if you want that, call "
    "torch.backends.mha.set_fastpath_enabled(False) before compiling."
)
_UNREPEATABLE = (
    "Eager's answer to the examples has changed: the model is random in a way that PyTorch does "
    "not see, or was edited."
)


class SizeMismatchError(MismatchError):
    """The library differs from eager at other sizes than the examples'."""


class _Rejected(Exception):
    """The model itself raised, on inputs that may be none of its business."""


def _eager_sample(
    method: Captured, tensors: Sequence[torch.Tensor], own: Sequence[torch.Tensor] | None = None
) -> Sample:
    """Eager is given `own`, or else copies."""
    args, kwargs = method.structure.call_with(own or [tensor.clone() for tensor in tensors])
    try:
        with precision_of(method.aten):
            returned = method.eager(*args, **kwargs)
    except Exception as error:
        raise _Rejected(in_brief(error)) from error
    results = method.structure.tensors_of(returned)
    if any(map(is_fake, results)):
        raise UsageError("tracing left a stand-in in a cache; call the model once before compiling")
    outputs = map(as_output, results, method.aten.outputs.values())
    inputs = [as_array(tensor).copy() for tensor in tensors]
    return Sample(method.aten.name, inputs, dict(zip(method.aten.outputs, outputs, strict=True)))


def _library_answers(
    session: Session, calls: Sequence[Call]
) -> tuple[list[list[Array]], InputError | None]:
    """From the initial state, up to the first call that the library refuses; and its reason."""
    flat = (emulate.Call(method.aten.name, list(map(as_array, own))) for method, own in calls)
    outputs: list[list[Array]] = []
    try:
        for answer in replayed(session, flat):
            outputs.append(answer)
    except InputError as error:
        return outputs, error
    return outputs, None


@contextlib.contextmanager
def _without_fast_path() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        attention = torch.backends.mha
        stack.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
        attention.set_fastpath_enabled(False)
        yield


class EagerChecker(Checker):
    """Every run starts from the initial state, and leaves the model as it was."""

    def __init__(
        self, methods: Sequence[Captured], given: user_samples.Given | None = None
    ) -> None:
        super().__init__(methods)
        self._given, self._users_samples = given or {}, list[Sample]()
        stored = dict(pair for method in methods for pair in method.aten.stored.values())
        self._live_state = {path: stored[path] for m in methods for path in m.aten.updates}
        self._initial_state = {path: x.detach().clone() for path, x in self._live_state.items()}
        self._examples: list[Call] = [(method, method.examples) for method in methods]
        self._has_state = any(method.written for method in methods)
        self._caches = list(dict.fromkeys(path for method in methods for path in method.caches))
        self._is_random = any(random_calls(method.aten) for method in methods)

    @cached_property
    def _two_rounds(self) -> list[list[Sample]]:
        try:
            with self._as_a_new_session() as rng:
                rounds = [[_eager_sample(*call) for call in self._examples] for _ in range(2)]
        except _Rejected as error:
            raise UsageError(f"the model fails in eager on the examples: {error}") from error
        if rng and rng.was_reseeded:
            raise UnsupportedError(_RESEEDS)
        return rounds

    @property
    def samples(self) -> list[Sample]:
        return self._two_rounds[0]

    def samples_for(self, method: str, calls: Sequence[Sequence[torch.Tensor]]) -> list[Sample]:
        return self._samples_of([(method, tensors) for tensors in calls])

    def _samples_of(self, calls: Sequence[tuple[str, Sequence[torch.Tensor]]]) -> list[Sample]:
        """Each call names its method. They run in order, from the initial state."""
        try:
            with self._as_a_new_session():
                return [_eager_sample(self.methods[name], tensors) for name, tensors in calls]
        except _Rejected as error:
            raise UsageError(f"the model fails in eager on these inputs: {error}") from error

    def new_evaluator(self, quantize: str) -> QuantEvaluator:
        """On the examples, with a photograph for a made-up picture, and then the user's samples."""
        methods = {name: method.aten for name, method in self.methods.items()}
        calls = [
            (name, call)
            for name, method in self.methods.items()
            for call in natural_calls(method.aten, method.examples)
        ]
        calls += [(one.method, list(map(as_tensor, one.inputs))) for one in self._users_samples]
        rounds = 2 if self._live_state else 1  # errors in the state show in later calls
        return QuantEvaluator(methods, self._samples_of(calls * rounds), quantize)

    def _cause(
        self,
        artifact: Artifact,
        samples: Sequence[Sample],
        got: Sequence[Array],
        runner: emulate.Runner,
    ) -> str:
        if not self._answers_as_at_first():
            return _UNREPEATABLE
        if self._is_the_fast_path(samples, got):
            return _FAST_PATH
        artifact.options.say("Looking for the first wrong operator")
        methods = {name: method.aten for name, method in self.methods.items()}
        try:
            return first_wrong_layer(
                methods, self._initial_state, samples, got, artifact.options, runner
            )
        except (Error, RuntimeError, IndexError) as error:  # the mismatch itself must be told
            return f"The search for the first wrong operator failed: {error}"

    def _is_the_fast_path(self, samples: Sequence[Sample], got: Sequence[Array]) -> bool:
        calls = [(self.methods[one.method], list(map(as_tensor, one.inputs))) for one in samples]
        parts = (part for method, _ in calls for part in method.eager.modules())
        if not any(isinstance(part, torch.nn.MultiheadAttention) for part in parts):
            return False
        answers = self._answers(calls, within=_without_fast_path)
        return len(answers) == len(samples) and matches(answers[-1], got)

    def _answers_as_at_first(self) -> bool:
        now = [list(sample.outputs.values()) for sample in self._answers(self._examples)]
        return len(now) == len(self.samples) and all(map(matches, self.samples, now))

    def check(self, artifact: Artifact, graphs: Sequence[Graph]) -> None:
        artifact.options.say("Running eager PyTorch")
        first, second = self._two_rounds
        with artifact.session() as session:
            artifact.options.say("Checking against eager")
            self._check_examples(artifact, session, first, second)
            for method, graph in zip(self.methods.values(), graphs, strict=True):
                for probe in probes(method, graph):
                    try:
                        self._check_probe(artifact, session, method, probe)
                    except MismatchError as error:
                        raise SizeMismatchError(error) if probe.is_resized else error from None
                self._check_layouts(method)
            for samples in user_samples.runs(artifact, self, self._given):
                self._compare_here(artifact, session, samples, "on the samples")
                self._users_samples += samples

    def _check_examples(
        self, artifact: Artifact, session: Session, first: list[Sample], second: list[Sample]
    ) -> None:
        is_flat = any(
            x.is_floating_point() and x.numel() > 1 and bool((x == x.flatten()[0]).all())
            for _, tensors in self._examples
            for x in tensors
        )
        advice = "Where an output cancels to zero, only rounding is left; try realistic examples."
        self._compare_here(artifact, session, first, "on the examples", advice * is_flat)
        twice = first * (self._has_state or self._is_random) + second
        self._compare_here(
            artifact, session, twice, "on a second call with the examples", self._about_caches()
        )

    def _about_caches(self) -> str:
        return f"A call changes {', '.join(self._caches)}, but {STATE_ONLY}." * bool(self._caches)

    def _check_probe(
        self, artifact: Artifact, session: Session, method: Captured, probe: Probe
    ) -> None:
        """Among the examples, if calls can affect one another. The library goes first, since some
        of eager's kernels crash on an index or an offset that the library refuses."""
        arounds = [self._examples] * (self._has_state or bool(self._caches))
        arounds += [[]] * (not self._has_state)  # a cache may fit the examples' sizes alone
        for tensors, around in itertools.product(probe.calls, arounds):
            calls = [*around, (method, tensors), *around]
            so_far = calls[: len(around) + 1]
            if has_loop(method) and self._eager_accepts(so_far, probe) is False:
                continue  # the library lacks the model's own validation, and might never end
            outputs, refusal = _library_answers(session, calls)
            if len(outputs) > len(around):
                calls = calls[: len(outputs)]
                is_full = all(x.numel() for x in tensors)
                within = contextlib.nullcontext if is_full else unchecked_kernels.skipped_if_empty
                samples = self._answers(calls, probe.context, within=within)
                if len(samples) > len(around):  # or eager has no answer to differ from
                    return self._compare_made_up(artifact, session, calls, samples, outputs, probe)
            elif (
                probe.is_due
                and refusal
                and not refusal.is_about_values
                and self._eager_accepts(so_far, probe)
            ):
                message = f"the library refuses {probe.small}, unlike eager: {refusal}"
                warn_caller(message, UserWarning)

    def _eager_accepts(self, calls: Sequence[Call], probe: Probe) -> bool | None:
        """None if finding out would take a kernel that may crash."""
        reached: list[object] = []
        within = partial(unchecked_kernels.stopping, reached)
        samples = self._answers(calls, probe.context, within=within)
        return None if reached else len(samples) == len(calls)

    def _compare_made_up(
        self,
        artifact: Artifact,
        session: Session,
        calls: Sequence[Call],
        samples: Sequence[Sample],
        outputs: Sequence[Sequence[Array]],
        probe: Probe,
    ) -> None:
        outputs = outputs[: len(samples)]
        if all(map(matches, samples, outputs)) or self._is_rounding(calls, samples, outputs):
            return
        advice = "The model may treat a size of 0 or 1 specially; give the Dim min=2."
        advice = " ".join(filter(None, [advice * bool(probe.small), self._about_caches()]))
        self._compare_here(artifact, session, samples, probe.context, advice)

    def _check_layouts(self, method: Captured) -> None:
        """A library is given values alone, so eager's answer may not hang on their strides.
        A graph that was traced earlier is only valid for the strides that it saw."""
        if any(isinstance(part, torch.fx.GraphModule) for part in method.eager.modules()):
            return
        calls: list[Call] = [(method, method.examples), *self._examples * self._has_state]
        layouts = list(other_layouts(method.examples))
        expected = self._answers(calls) if layouts else []
        for layout, tensors in layouts:
            samples = self._answers(calls, f"on inputs that are {layout}", first_inputs=tensors)
            outputs = [list(sample.outputs.values()) for sample in samples]
            if all(map(matches, expected, outputs)):
                continue
            if not self._is_rounding(calls, expected[: len(outputs)], outputs):
                raise UnsupportedError(
                    f"eager's answer from {method.aten.name} changes if an input is {layout}, as "
                    "with as_strided, a branch on strides, or a write to what reshape returns. A "
                    "library sees values alone: begin the method with x = x.contiguous()"
                )

    def _is_rounding(
        self, calls: Sequence[Call], samples: Sequence[Sample], outputs: Sequence[Sequence[Array]]
    ) -> bool:
        """Also true where eager overflows or meets a NaN, and does not on the examples: such an
        input is outside the model's domain."""
        finite = {one.method for one in self.samples if rounding.is_finite(one)}
        if any(one.method in finite and not rounding.is_finite(one) for one in samples):
            return True
        others = [[one] for one in samples]
        for jitter in rounding.jitters():
            moved = [(method, [jitter.moved(x.clone()) for x in own]) for method, own in calls]
            for known, new in zip(others, self._answers(moved, within=jitter.active), strict=False):
                known.append(new)
            if all(map(rounding.is_within_rounding, samples, outputs, others)):
                return True
            if jitter.made_nan and not self._examples_make_nan():
                return True
        return False

    def _examples_make_nan(self) -> bool:
        jitter = rounding.Jitter(0, 0)
        self._answers(self._examples, within=jitter.active)
        return jitter.made_nan

    def _answers(
        self,
        calls: Sequence[Call],
        context: str = "",
        first_inputs: Sequence[torch.Tensor] | None = None,
        within: Callable[[], AbstractContextManager[None]] = contextlib.nullcontext,
    ) -> list[Sample]:
        """Those up to the first call that the model rejects."""
        samples: list[Sample] = []
        try:
            with (
                self._as_a_new_session(),
                without_dynamo(),
                warnings.catch_warnings(action="ignore"),
                within(),
                contextlib.suppress(_Rejected),
            ):
                for call in calls:
                    samples.append(_eager_sample(*call, None if samples else first_inputs))
        except MismatchError as error:
            raise MismatchError(f"{context}: {error}") from None
        return samples

    @contextlib.contextmanager
    def _as_a_new_session(self) -> Iterator[LibraryRng | None]:
        with self.running(), library_rng() if self._is_random else contextlib.nullcontext() as rng:
            yield rng

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with torch_lock(), torch.no_grad(), contextlib.ExitStack() as stack:
            for method in self.methods.values():
                stack.enter_context(Snapshot(method.eager, method.written, method.footprint))
            for path, tensor in self._live_state.items():
                tensor.copy_(self._initial_state[path])
            yield

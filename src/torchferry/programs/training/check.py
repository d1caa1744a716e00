"""Checks a library's steps against loss.backward() and torch.optim.

The library saves its state around each step, and eager takes the same step from the same state, so
that rounding never builds up. A gradient has to match eager's as any output does. It is seen only
through the update, so the real optimiser also runs on the least and the greatest gradient that
would match, and the library's new state has to be as near as those.
"""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchferry import emulate
from torchferry.artifact.artifact import Artifact
from torchferry.capture.captured import Captured
from torchferry.capture.dry_run.snapshot import Snapshot
from torchferry.check.eager import EagerChecker
from torchferry.check.probes import Probe, probes
from torchferry.check.report import Checked
from torchferry.check.rng_replay import library_rng
from torchferry.check.tolerance import JITTER, TOLERANCE, Sample, relative_error
from torchferry.errors import InputError, MismatchError, UsageError
from torchferry.halves import as_array, as_tensor
from torchferry.ir.graph import Graph
from torchferry.ir.value import Array
from torchferry.programs.training.capture.training_setup import (
    RATES,
    STEPS,
    State,
    TrainingSetup,
    slot_path,
)
from torchferry.programs.training.checkpoint_layout import GENERATOR, Layout

_JITTERED_PAIRS = 2
_LAST_PLACES = 4
_SAVE = emulate.Call("state.save", [])


@dataclass(frozen=True)
class _Pass:
    """What eager's forward and backward leave."""

    loss: Tensor
    gradients: dict[str, Tensor]
    state: State


def _largest(tensor: Tensor) -> float:
    return float(tensor.abs().nan_to_num(0, 0).max()) if tensor.numel() else 0.0


def _watched(calls: Iterable[emulate.Call]) -> list[emulate.Call]:
    return [_SAVE, *(one for call in calls for one in (call, _SAVE))]


class StepChecker(EagerChecker):
    def __init__(
        self, setup: TrainingSetup, layout: Layout, forward: Captured, step: Captured
    ) -> None:
        super().__init__([forward, step])
        self._setup, self._layout, self._forward, self._step = setup, layout, forward, step

    def check(self, artifact: Artifact, graphs: Sequence[Graph]) -> None:
        artifact.options.say("Checking the step against eager")
        calls = self.calls(None)
        try:
            self._compare_steps(calls, artifact.answers(calls), "on the examples")
        except InputError as error:
            raise UsageError(f"a step on the examples fails: {error}") from None
        # A step's leeway is for rounding at the examples' scale.
        for probe in (one for one in probes(self._step, graphs[1]) if not one.is_loud):
            self._check_step_probe(artifact, probe)
        EagerChecker([self._forward]).check(artifact, graphs[:1])

    def _check_step_probe(self, artifact: Artifact, probe: Probe) -> None:
        first = [self._step.examples] * bool(self._step.caches)
        for tensors in probe.calls:
            steps = (emulate.Call("step", list(map(as_array, own))) for own in (*first, tensors))
            calls = _watched(steps)
            try:
                self._compare_steps(calls, artifact.answers(calls), probe.context)
                return
            except InputError:
                continue  # such as an empty batch, which has no loss
            except (MismatchError, UsageError) as error:
                if probe.small:
                    advice = "The step may treat a size of 0 or 1 specially; give the Dim min=2."
                    raise MismatchError(f"{error}\n{advice}") from None
                if isinstance(error, MismatchError):
                    raise

    def method_for_peers(self, name: str) -> Captured:
        if name == "step":
            raise UsageError("compare: the other runtimes only predict; leave it out for step")
        return super().method_for_peers(name)

    def calls(self, samples: Sequence[Sample] | None) -> list[emulate.Call]:
        """Its own second step has a learning rate of 1, so that even a small gradient shows."""
        if samples:
            return _watched(sample.call for sample in samples)
        forward, step = (sample.call for sample in self.samples)
        rates = np.ones(self._setup.state[RATES].squeeze(0).shape)
        return _watched([step, forward, emulate.Call("set_learning_rate", [rates]), step])

    def verdict(
        self,
        artifact: Artifact,
        samples: Sequence[Sample] | None,
        result: emulate.Result,
        runner: emulate.Runner,
    ) -> Checked:
        context = f"on {runner.target.name}"
        return Checked(self._compare_steps(self.calls(samples), result.outputs, context), result)

    def _compare_steps(
        self, calls: Sequence[emulate.Call], outputs: Iterable[Sequence[Array]], context: str
    ) -> float:
        """The largest error in a loss or an output. The calls are watched, from the first state."""
        results, errors = iter(outputs), [0.0]
        before = self._layout.read(next(results)[0])
        first = {name: as_tensor(array) for name, array in self._layout.state.items()}
        _expect_equal(before, first, f"{context}: at first,")
        with self.running():
            for call in calls[1::2]:
                got, after = next(results), self._layout.read(next(results)[0])
                if call.method == "step":
                    errors.append(self._check_step(call, got[0], before, after, context))
                elif call.method == "forward":
                    errors.append(self._check_forward(call, got, before, context))
                else:
                    rates = {RATES: as_tensor(call.inputs[0]).reshape(-1)}
                    _expect_equal(after, before | rates, f"{context}: after {call.method},")
                before = after
        return max(errors)

    @contextlib.contextmanager
    def _eager(self, state: State, is_training: bool) -> Iterator[None]:
        seed, count = state[GENERATOR].tolist()
        with library_rng(seed) if self._is_random else contextlib.nullcontext() as rng:
            if rng:
                rng.count = count
            with self._setup.holding(state, is_training):
                yield
            if rng:
                state[GENERATOR] = torch.tensor([seed, rng.count], dtype=torch.uint64)

    def _copy(self, state: State) -> State:
        return {name: one.clone() for name, one in (self._setup.state | state).items()}

    def _check_forward(
        self, call: emulate.Call, got: Sequence[Array], state: State, context: str
    ) -> float:
        args, kwargs = _arguments(self._forward, call)
        with self._eager(self._copy(state), is_training=False):
            result = self._forward.structure.tensors_of(self._setup.model(*args, **kwargs))
        outputs = zip(self._forward.aten.outputs, got, map(as_array, result), strict=True)
        prefix = f"{context}: after a step, forward's"
        return max((relative_error(f"{prefix} {n}", *pair) for n, *pair in outputs), default=0)

    def backward(self, call: emulate.Call, before: State) -> _Pass:
        setup, state = self._setup, self._copy(before)
        trained = {name: setup.tensors[name] for name in setup.rules}
        try:
            with self._eager(state, is_training=True), torch.enable_grad():
                loss = setup.loss(*_arguments(self._step, call)[0])
                loss.backward(inputs=list(trained.values()))
                gradients = {n: x.grad.to_dense() for n, x in trained.items() if x.grad is not None}
        except Exception as error:
            raise UsageError(f"the step fails in eager: {error}") from error
        return _Pass(loss.detach(), gradients, state)

    def _check_step(
        self, call: emulate.Call, loss: Array, before: State, after: State, context: str
    ) -> float:
        eager = self.backward(call, before)
        context = f"{context}: in step {int(before[STEPS]) + 1},"
        error = relative_error(f"{context} the loss", np.asarray(loss), as_array(eager.loss))
        leeway = {name: TOLERANCE * _largest(one) for name, one in eager.gradients.items()}
        try:
            self._check_state(eager, leeway, before, after, context)
        except MismatchError:
            self._check_state(eager, self._leeway(call, before, eager), before, after, context)
        return error

    def _leeway(self, call: emulate.Call, before: State, eager: _Pass) -> dict[str, float]:
        """For gradients that eager itself does not pin down. One jumps when rounding carries a
        value across a kink, as ReLU has; one that is zero in theory is nothing but rounding."""
        spread = dict.fromkeys(eager.gradients, 0.0)
        generator = torch.Generator().manual_seed(0)
        weights = {
            name: before.get(name, one).detach()
            for name, one in self._setup.tensors.items()
            if isinstance(one, torch.nn.Parameter) and one.is_floating_point()
        }
        for _ in range(_JITTERED_PAIRS):
            noise = {n: x * torch.randn(x.shape, generator=generator) for n, x in weights.items()}
            for share in (JITTER, -JITTER):
                moved = {n: (x + share * noise[n]).to(x.dtype) for n, x in weights.items()}
                with Snapshot(self._setup.modules):
                    other = self.backward(call, before | moved).gradients
                for name, gradient in eager.gradients.items():
                    spread[name] = max(spread[name], _largest(other[name] - gradient))
        sizes = {name: _largest(gradient) for name, gradient in eager.gradients.items()}
        return {
            name: max(
                TOLERANCE * (max(sizes.values()) if size <= 2 * spread[name] else size),
                2 * spread[name],
            )
            for name, size in sizes.items()
        }

    def _check_state(
        self, eager: _Pass, leeway: dict[str, float], before: State, after: State, context: str
    ) -> None:
        expected = eager.state | {STEPS: before[STEPS] + 1}
        reaches: dict[str, Tensor] = {}
        for name, gradient in eager.gradients.items():
            if name not in self._step.aten.updates:
                raise MismatchError(f"{context} eager updates {name}, and the library does not")
            centre, low, high = (
                self._stepped(name, gradient + sign * leeway[name], eager.state)
                for sign in (0, -1, 1)
            )
            for path, new in centre.items():
                reach = torch.maximum((low[path] - new).abs(), (high[path] - new).abs())
                # Adam's step is not monotonic in the gradient, so it may peak between the ends.
                is_curved = path == name and self._setup.rules[name][1].is_adam
                reaches[path] = 3 * reach if is_curved else reach
            expected |= centre
        for path in sorted(after, key=lambda path: path in self._setup.rules):
            what, got = f"{context} the new {path}", after[path]
            if path in reaches:
                _expect_near(what, got, expected[path], before[path], reaches[path])
            else:
                _expect_like(what, got, expected[path])

    def _stepped(self, name: str, gradient: Tensor, state: State) -> State:
        group, rule = self._setup.rules[name]
        rate, slots = float(state[RATES][group]), self._setup.slots(name, state)
        new, slots = rule.stepped(state[name], gradient, slots, rate)
        return {name: new} | {slot_path(name, slot): one for slot, one in slots.items()}


def _arguments(
    method: Captured, call: emulate.Call
) -> tuple[tuple[object, ...], dict[str, object]]:
    args, kwargs = method.structure.call_with([as_tensor(one.copy()) for one in call.inputs])
    return args, kwargs


def _expect_like(what: str, got: Tensor, expected: Tensor) -> None:
    relative_error(what, as_array(got), as_array(expected))


def _expect_equal(got: State, expected: State, context: str) -> None:
    for name, tensor in expected.items():
        if as_array(got[name]).tobytes() != as_array(tensor).tobytes():
            raise MismatchError(f"{context} the checkpoint has a wrong {name}")


def _expect_near(what: str, got: Tensor, expected: Tensor, old: Tensor, reach: Tensor) -> None:
    """Measured against the change, which is far smaller than the value."""
    change = _largest(expected - old)
    rounding = _LAST_PLACES * torch.finfo(got.dtype).eps * torch.maximum(expected.abs(), old.abs())
    allowed = reach.clamp(min=TOLERANCE * change) + rounding + torch.finfo(got.dtype).tiny
    wrong = ~(((got - expected).abs() <= allowed) | (got == expected))
    if wrong.any():
        at = tuple(wrong.nonzero()[0].tolist())
        raise MismatchError(
            f"{what} differs from eager in {int(wrong.sum())} of {wrong.numel()} elements, so its "
            f"gradient or update is wrong; at {list(at)} it goes from {old[at]:.7g} to "
            f"{got[at]:.7g}, and in eager to {expected[at]:.7g}"
        )

"""A guide of the user's own: its loss and gradient, its draws, and its parameters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from torchferry.capture.captured import Captured
from torchferry.capture.decompositions import Decompositions
from torchferry.errors import UnsupportedError
from torchferry.programs.pyro.capture import methods
from torchferry.programs.pyro.capture.density import check_inputs
from torchferry.programs.pyro.capture.enumeration import pyro_log_prob, traced_log_prob
from torchferry.programs.pyro.capture.graphs import is_random
from torchferry.programs.pyro.capture.parameters import Parameter, SubstituteParams
from torchferry.programs.pyro.capture.program import Program
from torchferry.programs.pyro.capture.recording import Recording
from torchferry.programs.pyro.capture.runner import Runner
from torchferry.programs.pyro.capture.sites import Guided, LogProbHandler, Outline, Site, refusal
from torchferry.programs.pyro.capture.subgraph import cut

_EXAMPLE_SPREAD = 0.1
"""Around the start, where many terms of a gradient would vanish."""


def _source(name: str) -> str:
    return f"the parameter {name!r}"


def _leaves_of(loss: Tensor) -> set[int]:
    """The ids of the tensors that its gradient reaches."""
    seen: set[Any] = set()
    pending = [loss.grad_fn]
    while pending:
        if (step := pending.pop()) is not None and step not in seen:
            seen.add(step)
            pending += [earlier for earlier, _ in step.next_functions]
    return {id(step.variable) for step in seen if hasattr(step, "variable")}


class GuideSampling(LogProbHandler):
    def choose(self, site: Site) -> None:
        if site["value"] is None:
            if not site["fn"].has_rsample:
                raise refusal(site, "in the guide is not reparameterised")
            site["value"] = site["fn"].rsample()
            self.trusted.add(site["name"])


@dataclass(frozen=True)
class _Run:
    guide: GuideSampling
    model: Guided
    constrained: Mapping[str, Tensor]


class Guide:
    def __init__(
        self,
        program: Program,
        outline: Outline,
        parameters: Mapping[str, Parameter],
        sites: Sequence[str],
        decompositions: Decompositions,
    ) -> None:
        self._program, self._outline = program, outline
        self._parameters, self._sites = parameters, sites
        self._loss = program.record("the guide", self._trace_loss, decompositions)
        self._start = program.record("the guide", self._trace_start, decompositions)

    def _run(
        self, runner: Runner, data: Sequence[Tensor], unconstrained: Callable[[str, Tensor], Tensor]
    ) -> _Run:
        program, guide = self._program, GuideSampling(runner)
        assert program.guide is not None
        with SubstituteParams(runner, self._parameters, unconstrained) as learning:
            with guide.handling():
                program.call(program.guide, runner, data)
            given = {name: site["value"] for name, site in guide.sites.items()}
            model = Guided(runner, self._outline, given)
            with model.handling():
                program.call(program.model, runner, data)
        return _Run(guide, model, learning.constrained)

    def _starts(self, runner: Runner, data: Sequence[Tensor]) -> dict[str, Tensor]:
        starts: dict[str, Tensor] = {}
        self._run(runner, data, starts.setdefault)
        return starts

    def _trace_start(self, recording: Recording, data: list[Tensor]) -> None:
        self._start_node = recording.node(methods.joined(self._starts(recording, data)))

    def _trace_loss(self, recording: Recording, data: list[Tensor]) -> None:
        free: dict[str, Tensor] = {}

        def unconstrained(name: str, start: Tensor) -> Tensor:
            free[name] = recording.unknown(start.shape, recording.dtype, _source(name))
            return free[name].requires_grad_()

        run = self._run(recording, data, unconstrained)
        loss = traced_log_prob(run.guide.trace) - traced_log_prob(run.model.trace)
        check_inputs(recording, run.model, data, loss)
        self._refuse_unfitted(recording, run, loss, free)
        self._flat = methods.flat_input(recording, free, "the parameters")
        both = map(recording.node, methods.with_gradient(recording, loss, free))
        self._loss_nodes = dict(zip(("loss", "gradient"), both, strict=True))
        self._site_nodes = {n: recording.node(run.model.values[n]) for n in self._sites}
        self._parameter_nodes = {n: recording.node(run.constrained[n]) for n in sorted(free)}

    def _refuse_unfitted(
        self, recording: Recording, run: _Run, loss: Tensor, free: Mapping[str, Tensor]
    ) -> None:
        """One that has an effect, but gets no gradient. A module's may be left so on purpose."""
        results = [loss, *(run.model.values[name] for name in self._sites if name not in free)]
        effective = frozenset().union(*map(recording.sources, map(recording.node, results)))
        reached = _leaves_of(loss)
        for name, tensor in free.items():
            is_frozen = not self._parameters[name].is_modules and id(tensor) not in reached
            if is_frozen and _source(name) in effective:
                raise UnsupportedError(
                    f"nothing would fit the pyro.param {name!r}, since the loss has no gradient "
                    "by it; make it a plain tensor, if it is to keep its value"
                )

    def _start_in_pyro(self, *data: Tensor, draws: bool = True) -> dict[str, Tensor]:
        runner = Runner(self._program.dtype)
        with self._program.isolated(draws=draws), runner.active():
            return self._starts(runner, data)

    def _in_pyro(
        self, finish: Callable[[Runner, _Run, dict[str, Tensor]], list[Tensor]], draws: bool
    ) -> methods.Eager:
        def eager(flat: Tensor, *data: Tensor) -> list[Tensor]:
            runner, starts = Runner(self._program.dtype), self._start_in_pyro(*data, draws=False)
            with self._program.isolated(draws=draws):
                shapes = {name: tuple(start.shape) for name, start in starts.items()}
                free = methods.leaves(flat, shapes, runner.dtype)
                with runner.active():
                    run = self._run(runner, data, lambda name, _: free[name])
                return finish(runner, run, free)

        return eager

    def _elbo(self, runner: Runner, run: _Run, free: dict[str, Tensor]) -> list[Tensor]:
        depth = self._outline.plate_depth
        loss = pyro_log_prob(run.guide.trace, depth) - pyro_log_prob(run.model.trace, depth)
        return methods.with_gradient(runner, loss, free)

    def _draw(self, runner: Runner, run: _Run, _: object) -> list[Tensor]:
        with runner.precision:
            return [run.model.values[name].clone() for name in self._sites]

    def _values(self, _runner: Runner, run: _Run, _: object) -> list[Tensor]:
        return [run.constrained[name] for name in self._parameter_nodes]

    def captured(self) -> list[Captured]:
        program, recording = self._program, self._loss
        (name,) = methods.free_names(program, ["params"])
        inputs, data = {name: self._flat, **recording.data}, list(program.examples.values())
        example = methods.joined(self._start_in_pyro(*data, draws=False))
        example += _EXAMPLE_SPREAD * torch.randn(
            example.shape, dtype=example.dtype, generator=torch.Generator().manual_seed(0)
        )

        def draws(recording: Recording) -> list[fx.Node]:
            """All of them, so that eager, which skips none, gets the same numbers."""
            return list(filter(is_random, recording.graph.nodes))

        started = {"params": self._start_node}
        start = cut(self._start, "pyro.guide_start", self._start.data, started, draws(self._start))
        effects = [*recording.assertions, *draws(recording)]
        elbo = cut(recording, "pyro.elbo", inputs, self._loss_nodes, effects)
        drawn = methods.named(self._site_nodes)
        guide = cut(recording, "pyro.guide", inputs, drawn, draws(recording))
        values = cut(recording, "pyro.params", inputs, methods.named(self._parameter_nodes))
        examples = [example, *data]
        return [
            methods.paired(
                program, start, lambda *x: [methods.joined(self._start_in_pyro(*x))], data
            ),
            methods.paired(program, elbo, self._in_pyro(self._elbo, draws=True), examples),
            methods.paired(program, guide, self._in_pyro(self._draw, draws=True), examples),
            methods.paired(program, values, self._in_pyro(self._values, draws=False), examples),
        ]

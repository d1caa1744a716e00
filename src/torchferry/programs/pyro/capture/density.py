"""The log-density with its gradient, and the methods that are cut from the same trace."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, fx

from torchferry.capture.captured import Captured
from torchferry.capture.decompositions import Decompositions
from torchferry.programs.pyro.capture import methods
from torchferry.programs.pyro.capture.enumeration import pyro_log_prob, total, traced_log_prob
from torchferry.programs.pyro.capture.indices import code_inputs, require_codes
from torchferry.programs.pyro.capture.program import Program
from torchferry.programs.pyro.capture.recording import Recording
from torchferry.programs.pyro.capture.runner import Runner
from torchferry.programs.pyro.capture.sites import (
    Joint,
    Outline,
    Shape,
    Unconstrained,
    discrete_source,
    is_deterministic,
)
from torchferry.programs.pyro.capture.subgraph import cut
from torchferry.programs.pyro.capture.validation import require_finite_inputs

_SPREADS = (0.5, 0.5, 2.0, 2.0, 2.0, 5.0, 5.0, 5.0, 10.0, 10.0, 0.1)
"""Of the points that are tried in turn, to find an example at which the density is finite."""


def reported_sites(recording: Recording, joint: Joint, outline: Outline) -> dict[str, fx.Node]:
    """What a prediction is given, then the deterministic sites that follow from that."""
    nodes = {name: recording.node(joint.values[name]) for name in outline.given}
    summed_out = set(map(discrete_source, outline.discrete))
    for name, site in joint.sites.items():
        if is_deterministic(site):
            node = recording.node(site["value"])
            if not recording.sources(node) & summed_out:
                nodes[name] = node
    return nodes


def check_inputs(
    recording: Recording, joint: Joint, data: Sequence[Tensor], result: Tensor
) -> None:
    checked = {recording.node(value) for value in joint.finite}
    require_finite_inputs(recording, data, [recording.node(result)], checked)
    require_codes(recording, [recording.node(result)], reads_masks=True)


class Density:
    def __init__(self, program: Program, outline: Outline, decompositions: Decompositions) -> None:
        self._program, self._outline = program, outline
        self._recording = program.record("the model", self._trace, decompositions)
        self.example = self._finite_point()

    def _run(
        self, runner: Runner, data: Sequence[Tensor], unconstrained: Callable[[str, Shape], Tensor]
    ) -> Unconstrained:
        joint = Unconstrained(runner, self._outline, unconstrained)
        with joint.handling():
            self._program.call(self._program.model, runner, data)
        return joint

    def _trace(self, recording: Recording, data: list[Tensor]) -> None:
        free: dict[str, Tensor] = {}

        def unconstrained(name: str, shape: Shape) -> Tensor:
            free[name] = recording.unknown(shape, recording.dtype, f"the site {name!r}")
            return free[name].requires_grad_()

        joint = self._run(recording, data, unconstrained)
        jacobian = total(joint.jacobians)
        density = traced_log_prob(joint.trace) + jacobian
        self.sites = reported_sites(recording, joint, self._outline)
        self.inputs_in = {
            name: recording.inputs_in(recording.node(site["value"]))
            for name, site in joint.sites.items()
        }
        self.conditioned = [
            name
            for name in self._outline.observed
            if recording.is_data(joint.values[name]) and not self.inputs_in[name]
        ]
        methods.refuse_draws(recording, [recording.node(density), *self.sites.values()])
        self.codes = code_inputs(recording, [recording.node(density)])
        check_inputs(recording, joint, data, density)
        self._z = methods.flat_input(recording, free, "z")
        length = sum(math.prod(piece.shape) for piece in free.values())
        outputs = {
            "log_density": methods.with_gradient(recording, density, free),
            "pyro.origin": [torch.zeros(length, dtype=torch.float64)],
            "pyro.jacobian": [jacobian, methods.gradient(jacobian, free)],
        }
        self._outputs = {name: list(map(recording.node, some)) for name, some in outputs.items()}

    def shapes(self, data: Sequence[Tensor]) -> dict[str, Shape]:
        """Of the unconstrained latents."""
        shapes: dict[str, Shape] = {}

        def zeros(name: str, shape: Shape) -> Tensor:
            return torch.zeros(shapes.setdefault(name, shape))

        runner = Runner(self._program.dtype)
        with self._program.isolated(), runner.active():
            self._run(runner, data, zeros)
        return shapes

    def _in_pyro(
        self, finish: Callable[[Runner, Unconstrained, dict[str, Tensor]], list[Tensor]]
    ) -> methods.Eager:
        def eager(z: Tensor, *data: Tensor) -> list[Tensor]:
            runner, shapes = Runner(self._program.dtype), self.shapes(data)
            with self._program.isolated():
                free = methods.leaves(z, shapes, runner.dtype)
                with runner.active():
                    joint = self._run(runner, data, lambda name, _: free[name])
                return finish(runner, joint, free)

        return eager

    def _density(
        self, runner: Runner, joint: Unconstrained, free: dict[str, Tensor]
    ) -> list[Tensor]:
        density = pyro_log_prob(joint.trace, self._outline.plate_depth) + total(joint.jacobians)
        return methods.with_gradient(runner, density, free)

    def _jacobian(self, _: Runner, joint: Unconstrained, free: dict[str, Tensor]) -> list[Tensor]:
        return [jacobian := total(joint.jacobians), methods.gradient(jacobian, free)]

    def _sites(self, runner: Runner, joint: Unconstrained, _: object) -> list[Tensor]:
        with runner.precision:
            return [joint.values[name].clone() for name in self.sites]

    def _origin(self, *data: Tensor) -> list[Tensor]:
        return [torch.zeros(sum(map(math.prod, self.shapes(data).values())), dtype=torch.float64)]

    def constrained(self, z: Tensor, *data: Tensor) -> Sequence[Tensor]:
        return [site.detach() for site in self._in_pyro(self._sites)(z, *data)]

    def _finite_point(self) -> Tensor:
        """Not the origin, where many terms of a gradient vanish."""
        data, generator = list(self._program.examples.values()), torch.Generator().manual_seed(0)
        (origin,) = self._origin(*data)
        for spread in _SPREADS:
            z = origin.clone().uniform_(-spread, spread, generator=generator)
            if self._in_pyro(self._density)(z, *data)[1].isfinite().all():
                break
        return z

    def captured(self) -> list[Captured]:
        program, recording = self._program, self._recording
        (z_name,) = methods.free_names(program, ["z"])
        inputs, data = {z_name: self._z, **recording.data}, list(program.examples.values())

        def outputs(method: str, *names: str) -> dict[str, fx.Node]:
            return dict(zip(names, self._outputs[method], strict=True))

        both = outputs("log_density", "log_density", "gradient")
        density = cut(recording, "log_density", inputs, both, recording.assertions)
        origin = cut(recording, "pyro.origin", recording.data, outputs("pyro.origin", "z"))
        both = outputs("pyro.jacobian", "log_jacobian", "gradient")
        jacobian = cut(recording, "pyro.jacobian", inputs, both)
        sites = cut(recording, "pyro.sites", inputs, methods.named(self.sites))
        examples = [self.example, *data]
        return [
            methods.paired(program, density, self._in_pyro(self._density), examples),
            methods.paired(program, origin, self._origin, data),
            methods.paired(program, jacobian, self._in_pyro(self._jacobian), examples),
            methods.paired(program, sites, self.constrained, examples),
        ]

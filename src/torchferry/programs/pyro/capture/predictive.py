"""Draws from the model: of every site, or of the others given the continuous latents."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, fx

from torchferry.capture.captured import Captured
from torchferry.capture.compat import Phase, patched
from torchferry.capture.compat.make_fx import example_of
from torchferry.capture.compat.symbolic import size_expression
from torchferry.capture.decompositions import Decompositions
from torchferry.programs.pyro.capture import methods
from torchferry.programs.pyro.capture.graphs import is_random
from torchferry.programs.pyro.capture.indices import require_codes
from torchferry.programs.pyro.capture.program import Program
from torchferry.programs.pyro.capture.recording import Recording
from torchferry.programs.pyro.capture.runner import Runner
from torchferry.programs.pyro.capture.sites import (
    Handler,
    Outline,
    Shape,
    Site,
    is_deterministic,
    is_factor,
)
from torchferry.programs.pyro.capture.sizes import solved
from torchferry.programs.pyro.capture.subgraph import cut, needed_nodes, symbols_in
from torchferry.programs.pyro.capture.validation import Validity, require_finite_inputs

_Given = Callable[[str, Shape], Tensor | None]


class _Sampling(Handler):
    """Observed sites too, though the model goes on with the value of one that is conditioned."""

    def __init__(
        self,
        runner: Runner,
        given: _Given,
        learned: Mapping[str, Tensor | None],
        conditioned: Sequence[str],
    ) -> None:
        super().__init__(runner)
        self._given, self._learned, self._conditioned = given, learned, conditioned
        self.results: dict[str, Tensor] = {}

    def choose(self, site: Site) -> None:
        name, fn = site["name"], site["fn"]
        if is_factor(site):
            return
        result = site["value"]
        if not is_deterministic(site):
            given = self._given(name, (*fn.batch_shape, *fn.event_shape))
            if given is not None:
                site["value"] = given
                return
            Validity(self.runner, name, fn, site["mask"]).check_parameters()
            result = fn.sample()
            if name not in self._conditioned:
                site["value"] = result
        self.results[name] = result.detach()
        self.runner.attribute(name, self.results[name])

    def _pyro_param(self, site: Site) -> None:
        site["value"] = self._learned.get(site["name"], site["value"])


class _Method:
    def __init__(
        self,
        name: str,
        program: Program,
        outline: Outline,
        latents: Mapping[str, Tensor],
        decompositions: Decompositions,
    ) -> None:
        """`latents` has an example of each site and parameter that is given."""
        self.name, self._program, self._latents = name, program, latents
        self._learned = {key: outline.learned[key] for key in latents if key in outline.learned}
        self._conditioned = outline.conditioned
        self.recording = program.record("a draw from the model", self._trace, decompositions)

    def _run(self, runner: Runner, data: Sequence[Tensor], given: _Given) -> dict[str, Tensor]:
        learned = {}
        for name, holders in self._learned.items():
            value = learned[name] = given(name, tuple(self._latents[name].shape))
            assert value is not None
            for holder in holders:
                runner.precision.substitute(holder, value)
        sampling = _Sampling(runner, given, learned, self._conditioned)
        with sampling.handling(), patched(Phase.PYRO_DRAWING):
            self._program.call(self._program.model, runner, data)
        return sampling.results

    def _trace(self, recording: Recording, data: list[Tensor]) -> None:
        self.given: dict[str, fx.Node] = {}

        def given(name: str, shape: Shape) -> Tensor | None:
            if name not in self._latents:
                return None
            value = recording.unknown(shape, recording.dtype, f"the site {name!r}")
            self.given[name] = recording.node(value)
            return value

        results = self._run(recording, data, given)
        self.outputs = {name: recording.node(value) for name, value in results.items()}
        for code in recording.failures:
            recording.require(code == 0, "a matrix cannot be factorised at this draw")
        require_finite_inputs(recording, data, list(self.outputs.values()), set())
        require_codes(recording, list(self.outputs.values()), reads_masks=False)
        self.effects = [*recording.assertions, *filter(is_random, recording.graph.nodes)]

    def needs(self, observations: Sequence[str]) -> set[str]:
        """The inputs that it reads, and enough others to tell its sizes."""
        data = self.recording.data
        nodes = needed_nodes(self.recording, [*self.outputs.values(), *self.effects])
        nodes += [
            part for node in nodes for part in node.all_input_nodes if part.op != "placeholder"
        ]
        needed = {name for name, node in data.items() if node in nodes}
        untold = set().union(*map(symbols_in, [*nodes, *self.given.values()]))
        for name in sorted(data, key=lambda name: (name not in needed, name in observations)):
            if untold & symbols_in(data[name]):
                needed.add(name)
                untold -= symbols_in(data[name])
        return needed

    def _all_data(self, given: Mapping[str, Tensor]) -> list[Tensor]:
        """The inputs that play no part are the examples, repeated or cut to fit."""
        stand_ins = self.recording.sizes.stand_ins
        sizes = solved(
            (size_expression(traced), size)
            for name, tensor in given.items()
            for traced, size in zip(stand_ins[name].shape, tensor.shape, strict=True)
        )
        data = dict(self._program.examples)
        for name, stand_in in stand_ins.items():
            for axis, traced in enumerate(stand_in.shape):
                size = size_expression(traced).xreplace(sizes)
                if size.is_Integer and size != example_of(traced):
                    rows = torch.arange(int(size)) % example_of(traced)
                    data[name] = data[name].index_select(axis, rows)
        return [given.get(name, tensor).clone() for name, tensor in data.items()]

    def captured(self, needed: Sequence[str]) -> Captured:
        program, count = self._program, len(self._latents)
        names = methods.free_names(program, self._latents)
        inputs = dict(zip(names, map(self.given.__getitem__, self._latents), strict=True))
        inputs |= {name: self.recording.data[name] for name in needed}
        aten = cut(self.recording, self.name, inputs, methods.named(self.outputs), self.effects)

        def eager(*tensors: Tensor) -> list[Tensor]:
            latents = dict(zip(self._latents, tensors, strict=False))
            data = self._all_data(dict(zip(needed, tensors[count:], strict=True)))
            runner = Runner(program.dtype)
            with program.isolated(draws=True), runner.active():
                return list(self._run(runner, data, lambda name, _: latents.get(name)).values())

        examples = [*self._latents.values(), *(program.examples[name] for name in needed)]
        return methods.paired(program, aten, eager, examples)


def predictive_methods(
    program: Program,
    outline: Outline,
    site_examples: Sequence[Tensor],
    decompositions: Decompositions,
) -> dict[str, tuple[Captured, list[str]]]:
    """The prior and the conditional, each with the names of its outputs."""
    latents = dict(zip(outline.given, site_examples, strict=False))
    traced = {
        "prior": _Method("pyro.prior", program, outline, {}, decompositions),
        "conditional": _Method("pyro.conditional", program, outline, latents, decompositions),
    }
    needs = set().union(*(method.needs(outline.observations) for method in traced.values()))
    needed = [name for name in program.examples if name in needs]
    return {
        key: (method.captured(needed), list(method.outputs))
        for key, method in traced.items()
        if method.outputs
    }

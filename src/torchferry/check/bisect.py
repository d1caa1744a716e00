"""After a mismatch, finds the first operator whose result parts from PyTorch's.

It builds libraries that return the values alive at chosen points of the graph, and narrows down
between the last point that matches and the first that does not.
"""

import operator
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import fx

from torchferry import emulate
from torchferry.artifact.artifact import Artifact, optimized
from torchferry.artifact.options import Options
from torchferry.aten import AtenMethod, fixed_argument
from torchferry.capture.structure import as_flat_output
from torchferry.check.precision import as_output, precision_of
from torchferry.check.rng_replay import library_rng_for, random_calls
from torchferry.check.tolerance import Sample, largest_error, relative_error
from torchferry.errors import MismatchError
from torchferry.halves import as_tensor, operator_name
from torchferry.ir.value import Array
from torchferry.lower.refusals import layer_of, origin_of

POINTS_PER_BUILD = 24
State = Mapping[str, torch.Tensor]


class _Reference(fx.Interpreter):
    """PyTorch's own operators, run on the traced graph for one call."""

    def __init__(self, method: AtenMethod, inputs: Sequence[Array], state: State) -> None:
        assert method.graph.owning_module is not None
        super().__init__(method.graph.owning_module, graph=method.graph)
        self._method, self._kept = method, dict[fx.Node, Any]()
        given = {node: state.get(path, tensor) for node, (path, tensor) in method.stored.items()}
        given |= dict(zip(method.inputs.values(), map(as_tensor, inputs), strict=True))
        placeholders = method.graph.find_nodes(op="placeholder")
        self._arguments = [
            given[node] if node in given else fixed_argument(node) for node in placeholders
        ]

    def values(self, nodes: Collection[fx.Node]) -> dict[fx.Node, torch.Tensor]:
        self._kept = dict.fromkeys(nodes)
        with torch.no_grad(), precision_of(self._method):
            self.run(*self._arguments, enable_io_processing=False)
        return {node: as_flat_output(kept) for node, kept in self._kept.items()}

    def run_node(self, node: fx.Node) -> Any:
        if "_assert_async" in str(node.target):  # ours may be of a whole tensor, unlike PyTorch's
            return None
        result = super().run_node(node)
        if node in self._kept:
            self._kept[node] = result
        return result


def _layers(method: AtenMethod, state: State) -> list[fx.Node]:
    """The tensors that the library computes, in order."""
    fixed = {node for node, (path, _) in method.stored.items() if path not in state}
    layers, random = [], set(random_calls(method))
    for node in method.graph.nodes:
        example = node.meta.get("val")
        if node.all_input_nodes and fixed.issuperset(node.all_input_nodes) and node not in random:
            fixed.add(node)
        elif node.op == "call_function" and node.users and isinstance(example, torch.Tensor):
            layers += [node] * ("empty" not in operator_name(node))
    return layers


def _alive_at(points: Sequence[int], layers: Sequence[fx.Node]) -> Iterator[int]:
    """The layers that are read after one of the points. If they match, all before does."""
    order = {node: number for number, node in enumerate(layers[0].graph.nodes)}
    for number, layer in enumerate(layers):
        point = next((point for point in points if point >= number), None)
        if point is not None and max(map(order.__getitem__, layer.users)) > order[layers[point]]:
            yield number


def _described(layer: fx.Node) -> str:
    node = layer.all_input_nodes[0] if layer.target is operator.getitem else layer
    origin = origin_of(node)
    return (
        f"The first wrong operator is {origin.operator}"
        + (f", in {layer_of(node)}" if origin.line and layer_of(node) else "")
        + (f"\n  at {origin.source}" if origin.source else "")
    )


class _Search:
    """Within one call."""

    def __init__(
        self,
        method: AtenMethod,
        sample: Sample,
        state: State,
        options: Options,
        runner: emulate.Runner,
    ) -> None:
        stored = {n: (path, state.get(path, old)) for n, (path, old) in method.stored.items()}
        self.method = replace(method, stored=stored)
        self.sample, self.options, self.runner = sample, options, runner
        self.reference = _Reference(method, sample.inputs, state)
        self.layers = _layers(method, state)

    def _first_difference(self, points: Sequence[int]) -> tuple[int, str] | None:
        probed = {self.layers[number]: number for number in _alive_at(points, self.layers)}
        probe = replace(self.method, outputs={node.name: node for node in probed})
        artifact = Artifact(optimized([probe], self.options), self.options)
        (outputs,) = artifact.run(self.runner, [self.sample.call]).outputs
        with library_rng_for([self.method]):  # like the probe, from a new generator
            expected = self.reference.values(probed)
        for (node, number), got in zip(probed.items(), outputs, strict=True):
            try:
                relative_error("its result", got, as_output(expected[node], node))
            except MismatchError as error:
                return number, str(error)
        return None

    def finding(self) -> str | None:
        right, wrong, count, finding = -1, len(self.layers), POINTS_PER_BUILD, None
        while wrong - right > 1:
            span = wrong - right
            points = sorted({right + max(span * (n + 1) // (count + 1), 1) for n in range(count)})
            if count > 1:
                points = sorted({*points, min(wrong, len(self.layers) - 1)})
            if difference := self._first_difference(points):
                wrong, finding = difference
                right = max(point for point in (-1, *points, right) if point < wrong)
            elif count > 1 and len(points) > 1:
                count = 1  # looking in between undid a fusion, and the fault with it
            else:
                right = points[-1]
        return finding and f"{_described(self.layers[wrong])}\n  {finding}"


def first_wrong_layer(
    methods: Mapping[str, AtenMethod],
    state: State,
    samples: Sequence[Sample],
    outputs: Sequence[Array],
    options: Options,
    runner: emulate.Runner,
) -> str:
    """The samples ran in order from `state`, and the last gave the wrong `outputs`."""
    searches, options = [], replace(options, progress=None)
    with library_rng_for(methods.values()) as rng:
        for sample in samples if state or rng else samples[-1:]:
            method = methods[sample.method]
            searches.append(_Search(method, sample, state, options, runner))
            results = [*method.outputs.values(), *method.updates.values()]
            values = searches[-1].reference.values(results)
            state = {**state, **{path: values[node] for path, node in method.updates.items()}}
    traced = {name: as_output(values[node], node) for name, node in method.outputs.items()}
    try:
        largest_error(replace(sample, outputs=traced), outputs, "")
    except MismatchError:
        findings = filter(None, (search.finding() for search in searches))
        return next(findings, "No single operator is wrong when it is built again and watched.")
    return (
        "No operator is wrong: PyTorch gives the library's answer for the traced graph. "
        "On this call the model's Python does something that tracing did not see."
    )

"""Loop-invariant code motion, for a method that a sampler repeats: such work goes first."""

from dataclasses import replace

from torchferry.ir.control import Control
from torchferry.ir.graph import Graph
from torchferry.ir.nodes import Assemble, Check, Loop, Matmul, Routine, SetSize
from torchferry.ir.value import Value

_PURE = Loop | Assemble | Check | SetSize | Routine | Matmul


def varying_values(graph: Graph) -> set[Value]:
    """The outputs of the nodes that have to run on every repeat."""
    varying = {*list(graph.inputs.values())[:1], *graph.state.values(), *graph.results}
    sizes_vary = False
    for node in graph.nodes:
        is_pure = isinstance(node, _PURE) and not sizes_vary
        if not is_pure or not varying.isdisjoint((*node.reads(), *node.outputs)):
            varying.update((node.output, *node.outputs))
            sizes_vary |= isinstance(node, SetSize | Control)
    return varying


def hoist_invariants(graph: Graph) -> Graph:
    if not graph.is_repeated:
        return graph
    varying = varying_values(graph)
    invariant = [node for node in graph.nodes if node.output not in varying]
    rest = [node for node in graph.nodes if node.output in varying]
    return replace(graph, nodes=(*invariant, *rest), invariant_count=len(invariant))

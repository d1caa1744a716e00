"""Dead code elimination: drops the nodes that nothing needs."""

from torchferry.ir.control import Control
from torchferry.ir.graph import Graph
from torchferry.ir.nodes import Check, NewKey, Node, SetSize
from torchferry.ir.scalar import TRUE


def _has_effect(node: Node) -> bool:
    if isinstance(node, Check):
        return node.holds != TRUE
    return isinstance(node, SetSize | NewKey | Control)


def eliminate_dead_code(graph: Graph) -> Graph:
    needed, kept = graph.results, []
    for node in reversed(graph.nodes):
        if _has_effect(node) or not needed.isdisjoint(node.outputs):
            needed.update(node.reads())
            kept.append(node)
    return graph.with_nodes(reversed(kept))

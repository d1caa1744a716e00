"""Drops the nodes that nothing needs."""

from torchferry.ir.graph import Graph
from torchferry.ir.nodes import Check
from torchferry.ir.scalar import TRUE


def prune(graph: Graph) -> Graph:
    needed, kept = graph.results, []
    for node in reversed(graph.nodes):
        if node.holds != TRUE if isinstance(node, Check) else node.output in needed:
            needed.update(node.reads())
            kept.append(node)
    return graph.with_nodes(reversed(kept))

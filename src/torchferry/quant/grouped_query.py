"""Finds the key and value projections of grouped-query attention.

They have few weights, and their errors reach many heads.
"""

from collections.abc import Iterator

from torchferry.ir.graph import Graph
from torchferry.ir.kv_attention import CachedAttention
from torchferry.ir.nodes import Attention, Matmul, Node, Softmax
from torchferry.ir.value import Value, View


class _Sources:
    """Looks back from a value, through views, norms and rotations, to the operators behind it."""

    def __init__(self, graph: Graph) -> None:
        self._nearest: dict[Value, dict[Value, Node]] = {}
        for node in graph.nodes:
            if isinstance(node, Matmul | Softmax | Attention | CachedAttention):
                found: dict[Value, Node] = {node.output: node}
            else:
                found = {one.output: one for value in node.reads() for one in self.of(value)}
            self._nearest |= dict.fromkeys(node.outputs, found)

    def of(self, value: Value) -> list[Node]:
        return list(self._nearest.get(value, {}).values())

    def matmuls(self, view: View, are_layers: bool) -> list[Matmul]:
        """Those with constant weights, or else those of two activations."""
        matmuls = (node for node in self.of(view.value) if isinstance(node, Matmul))
        return [one for one in matmuls if (one.weights.value.data is not None) == are_layers]


def _attentions(graph: Graph, sources: _Sources) -> Iterator[tuple[View, View, View]]:
    """The query, keys and values of each, also if it is written out as two matmuls."""
    for node in graph.nodes:
        if isinstance(node, Attention | CachedAttention):
            yield node.query, node.keys, node.values
        elif isinstance(node, Matmul) and node.weights.value.data is None:
            for softmax in sources.of(node.input.value):
                if isinstance(softmax, Softmax):
                    for scores in sources.matmuls(softmax.input, are_layers=False):
                        yield scores.input, scores.weights, node.weights


def shared_projections(graph: Graph) -> set[Value]:
    """Their outputs. Keys that are projected narrower than their queries must be shared by heads.

    It takes those of self-attention, which read the rows that the query's projection reads.
    """
    sources, found = _Sources(graph), set[Value]()
    for views in _attentions(graph, sources):
        queries, keys, values = (sources.matmuls(view, are_layers=True) for view in views)
        query_width, key_width = (sum(p.shape[-1].most for p in own) for own in (queries, keys))
        if 0 < 2 * key_width <= query_width:
            inputs = {projection.input for projection in queries}
            found.update(one.output for one in (*keys, *values) if one.input in inputs)
    return found

"""Widens the float32 constants whose data is still in the 16 bits that the model keeps it in.

Lowering leaves a language model's matrices so, and they are quantized one at a time: all of them
in float32 might not fit the memory.
"""

import functools
from dataclasses import replace

from torchferry.ir.graph import Graph
from torchferry.ir.nodes import Node
from torchferry.ir.scalar import Expr, Load, load
from torchferry.ir.value import Value, View


def _is_narrow(value: Value) -> bool:
    return value.data is not None and value.data.dtype != value.dtype.numpy


def widen_constants(graph: Graph) -> Graph:
    @functools.cache
    def widened(value: Value) -> Value:
        if value.data is None or not _is_narrow(value):
            return value
        return replace(value, data=value.data.astype(value.dtype.numpy))

    def on_part(part: Expr) -> Expr:
        return load(widened(part.value), part.indices) if isinstance(part, Load) else part

    def on_view(view: View) -> View:
        return replace(view, value=widened(view.value))

    def on_node(node: Node) -> Node:
        if not any(map(_is_narrow, node.reads())):
            return node
        return node.rewritten(lambda expr: expr.transformed(on_part), on_view)

    return graph.with_nodes(map(on_node, graph.nodes))

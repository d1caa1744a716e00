"""Trades exactness for size and speed, where the user asks for it."""

from dataclasses import replace

import numpy as np

from torchferry.ir.dtype import DType
from torchferry.ir.graph import Graph
from torchferry.ir.index import Index, as_shape
from torchferry.ir.nodes import Node, Product
from torchferry.ir.scalar import Expr, Load, Lookup, load
from torchferry.ir.value import Value, View
from torchferry.quant.half.narrow import LEAST_COUNT
from torchferry.quant.int8 import packing

LEAST_DEPTH = 16
"""With fewer products per tap, quantizing the input costs more than it saves."""


def keeps_table_in_float(node: Node) -> bool:
    return any(one.keeps_float and "embedding" in one.operator for one in node.origins)


def _record_count(node: Product) -> Index:
    if node.window is None:
        return node.grid[0]
    images, height, width, _ = node.input.shape
    rows = node.grid[0] if node.taps == 1 else images * (height * width + 1)
    return rows * node.weights.shape[0]


def quantize_to_int8(graph: Graph) -> Graph:
    """Products with constant weights, but for depthwise ones and those of few channels."""
    packed: dict[tuple[Value, int], View] = {}

    def quantized(node: Node) -> Node:
        if not isinstance(node, Product) or node.is_depthwise or node.input.must_be_dense:
            return node
        if node.keeps_float:
            return node
        weights, depth = node.weights.value, node.depth.most
        if weights.data is None or not LEAST_DEPTH <= depth <= packing.MOST_DEPTH // node.taps:
            return node
        if not weights.data.size or not np.isfinite(weights.data).all():
            return node
        if (weights, node.taps) not in packed:
            words = packing.pack(np.asarray(weights.data, np.float32), node.taps)
            constant = Value.constant(f"{node.output.name}_int8", words, packing.LAYOUT)
            packed[weights, node.taps] = View.of(constant, must_be_dense=True)
        shape = as_shape((_record_count(node), packing.record_words(depth)))
        records = Value(f"{node.output.name}_records", DType.int32, shape)
        return replace(node, weights=packed[weights, node.taps], records=records)

    return graph.with_nodes(map(quantized, graph.nodes))


def round_to_float16(graph: Graph) -> Graph:
    """The weights of products, and tables that are looked up, unless a number would overflow."""
    rounded: dict[Value, Value] = {}

    def nearest(value: Value) -> Value:
        data = value.data
        if data is None or value.dtype != DType.float32 or data.size < LEAST_COUNT:
            return value
        if value not in rounded:
            with np.errstate(over="ignore"):
                near = data.astype(np.float16).astype(np.float32)
            fits = np.array_equal(np.isfinite(near), np.isfinite(data))
            rounded[value] = replace(value, name=f"{value.name}_f16", data=near) if fits else value
        return rounded[value]

    def on_part(part: Expr) -> Expr:
        if isinstance(part, Load) and any(isinstance(atom, Lookup) for atom in part.atoms):
            return load(nearest(part.value), part.indices)
        return part

    def on_node(node: Node) -> Node:
        if isinstance(node, Product):
            weights = node.weights.value if node.keeps_float else nearest(node.weights.value)
            return replace(node, weights=replace(node.weights, value=weights))
        if keeps_table_in_float(node):
            return node
        return node.rewritten(lambda expr: expr.transformed(on_part), lambda view: view)

    return graph.with_nodes(map(on_node, graph.nodes))

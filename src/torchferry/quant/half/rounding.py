"""Rounds weights to float16, and leaves them in float32 for now.

So the later passes still see constants, and may choose Winograd's method or share a tied table.
`narrow_constants` then stores them in 16 bits.
"""

import math
from dataclasses import replace

import numpy as np

from torchferry.ir.dtype import DType
from torchferry.ir.graph import Graph
from torchferry.ir.nodes import Matmul, Node
from torchferry.ir.scalar import Expr, Load, Lookup, load
from torchferry.ir.value import Value
from torchferry.kernels.tiling import PANEL
from torchferry.quant.format import LEAST_COUNT, Numbers, Packed, Place, Stored


def pack(weights: Numbers) -> Packed | None:
    with np.errstate(over="ignore"):
        halves = weights.astype(np.float16)
    return Packed(halves) if np.array_equal(np.isfinite(halves), np.isfinite(weights)) else None


def dequantize(stored: Stored, place: Place) -> Expr:
    return load(stored.weights, place).to(DType.float32)


def _packed_count(node: Matmul) -> int:
    """Of its weights, once their last panel has been filled out."""
    *others, columns = (size.most for size in node.weights.value.shape)
    return math.prod(others) * (columns if node.is_depthwise else -(-columns // PANEL) * PANEL)


def round_to_float16(graph: Graph) -> Graph:
    """The weights of matmuls, and tables that are looked up, unless a number would overflow."""
    rounded: dict[Value, Value] = {}

    def nearest(value: Value, count: int) -> Value:
        if value.data is None or value.dtype != DType.float32 or count < LEAST_COUNT:
            return value
        if value not in rounded:
            rounded[value] = value
            if packed := pack(value.data):
                near = packed.weights.astype(np.float32)
                rounded[value] = replace(value, name=f"{value.name}_f16", data=near)
        return rounded[value]

    def on_part(part: Expr) -> Expr:
        is_lookup = any(isinstance(atom, Lookup) for atom in part.atoms)
        if isinstance(part, Load) and is_lookup and not part.value.keeps_float:
            return load(nearest(part.value, part.value.count.most), part.indices)
        return part

    def on_node(node: Node) -> Node:
        if not isinstance(node, Matmul):
            return node.rewritten(lambda expr: expr.transformed(on_part), lambda view: view)
        if node.keeps_float:
            return node
        weights = nearest(node.weights.value, _packed_count(node))
        return replace(node, weights=replace(node.weights, value=weights))

    return graph.with_nodes(map(on_node, graph.nodes))

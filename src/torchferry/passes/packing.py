"""Puts the right-hand side of each matmul in the order that microkernels read.

Constants are packed here, once. Anything else is packed at run time by an ordinary map, which
fuses with the views before it.
"""

from dataclasses import replace

import numpy as np

from torchferry.ir.dtype import DType
from torchferry.ir.graph import Graph
from torchferry.ir.index import as_shape, axes_of, minimum
from torchferry.ir.nodes import Attention, Map, Matmul, Node
from torchferry.ir.scalar import load
from torchferry.ir.value import Value, View
from torchferry.kernels.tiling import PANEL, PANEL_LAYOUT, pack_panels


def _packing_map(matrices: Value, name: str) -> Map:
    *groups, depth, columns = matrices.shape
    shape = as_shape((*groups, (columns + (PANEL - 1)) // PANEL, depth, PANEL))
    *group, panel, row, lane = axes_of(shape)
    # The last panel is filled out with copies, whose results are never stored.
    column = minimum(panel * PANEL + lane, columns - 1)
    output = Value(name, matrices.dtype, shape, layout=PANEL_LAYOUT)
    return Map(output=output, body=load(matrices, (*group, row, column)))


def pack_activations(graph: Graph) -> Graph:
    nodes: list[Node] = []
    packed: dict[Value, View] = {}

    def pack(view: View, user: Node) -> View:
        if view.value.data is None and view.value not in packed:
            node = _packing_map(view.value, f"{view.value.name}_packed")
            nodes.append(replace(node, origins=user.origins))
            packed[view.value] = View.of(node.output, must_be_dense=True)
        return packed.get(view.value, view)

    for node in graph.nodes:
        if isinstance(node, Matmul) and not node.is_depthwise:
            node = replace(node, weights=pack(node.weights, node))
        elif isinstance(node, Attention):
            node = replace(node, keys=pack(node.keys, node), values=pack(node.values, node))
        nodes.append(node)
    return graph.with_nodes(nodes)


def pack_constants(graph: Graph) -> Graph:
    packed: dict[Value, View] = {}

    def pack(view: View) -> View:
        value = view.value
        if value.data is not None and not view.must_be_dense and value not in packed:
            constant = Value.constant(f"{value.name}_packed", pack_panels(value.data), PANEL_LAYOUT)
            packed[value] = View.of(constant, must_be_dense=True)
        return view if view.must_be_dense else packed[value]

    def packed_node(node: Node) -> Node:
        if isinstance(node, Attention):
            return replace(node, keys=pack(node.keys), values=pack(node.values))
        if not isinstance(node, Matmul):
            return node
        if node.window:
            count = (node.shape[-1] if node.is_depthwise else node.depth).most
            zeros = np.zeros(count, DType.float32.numpy)
            node = replace(node, zeros=View.of(Value.constant(f"{node.output.name}_zeros", zeros)))
        return replace(node, weights=pack(node.weights))

    return graph.with_nodes(map(packed_node, graph.nodes))

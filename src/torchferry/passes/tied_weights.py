"""Stores once a table that is both looked up and multiplied by, as tied embeddings are."""

import functools

import numpy as np

from torchferry.ir.graph import Graph
from torchferry.ir.nodes import Matmul, Node
from torchferry.ir.scalar import Expr, Load, Lookup, load
from torchferry.ir.value import Array, Value
from torchferry.kernels.tiling import PANEL, PANEL_LAYOUT, pack_panels
from torchferry.quant.format import LEAST_COUNT


def _is_row_lookup(part: object) -> bool:
    if not isinstance(part, Load) or part.value.data is None or len(part.indices) != 2:
        return False
    is_table = part.value.rank == 2 and part.value.data.size >= LEAST_COUNT
    return is_table and any(isinstance(atom, Lookup) for atom in part.indices[0].atoms)


def _is_transposed(matrices: Array | None, table: Array) -> bool:
    if matrices is None or (matrices.dtype, matrices.shape) != (table.dtype, (1, *table.T.shape)):
        return False
    return all(np.array_equal(matrices[0].T[rows], table[rows]) for rows in (0, ...))


def share_tied_tables(graph: Graph) -> Graph:
    """The lookup reads the table as the matmul packs it, and equal constants are stored once."""
    matmuls = (node for node in graph.nodes if isinstance(node, Matmul) and not node.window)
    weights = [node.weights.value.data for node in matmuls if not node.weights.must_be_dense]

    @functools.cache
    def packed(table: Value) -> Value | None:
        assert table.data is not None
        if not any(_is_transposed(matrices, table.data) for matrices in weights):
            return None
        return Value.constant(
            f"{table.name}_tied", pack_panels(table.data.T[None])[0], PANEL_LAYOUT
        )

    def on_part(part: Expr) -> Expr:
        if isinstance(part, Load) and _is_row_lookup(part) and (panels := packed(part.value)):
            row, column = part.indices
            return load(panels, (row // PANEL, column, row % PANEL))
        return part

    def on_node(node: Node) -> Node:
        if not any(_is_row_lookup(access) and packed(access.value) for access in node.accesses()):
            return node
        return node.rewritten(lambda expr: expr.transformed(on_part), lambda view: view)

    return graph.with_nodes(map(on_node, graph.nodes))

"""Stores in 16 bits the constants that lose nothing by it, as half weights do."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torchferry.ir.control import Control
from torchferry.ir.dtype import DType
from torchferry.ir.graph import Graph
from torchferry.ir.index import axes_of
from torchferry.ir.nodes import Map, Node
from torchferry.ir.scalar import Expr, Load, load
from torchferry.ir.value import Array, Value, View
from torchferry.quant.format import LEAST_COUNT


def narrowed(data: Array, types: Sequence[DType]) -> Array | None:
    """The same numbers in the first of `types` that holds them all."""
    if data.dtype == np.float32 and data.size >= LEAST_COUNT:
        for dtype in types:
            with np.errstate(all="ignore"):
                narrow = data.astype(dtype.numpy)
            if np.array_equal(narrow.astype(np.float32), data):
                return narrow
    return None


def narrow_constants(graph: Graph, types: Sequence[DType]) -> Graph:
    """Loops widen what they read. A tuned kernel's operand is widened into the arena."""
    nodes: list[Node] = []
    stored: dict[Value, Value | None] = {}

    def stored_as(value: Value) -> Value | None:
        if value not in stored and value.data is not None:
            data = narrowed(value.data, types)
            name = f"{value.name}_narrow"
            stored[value] = None if data is None else Value.constant(name, data, value.layout)
        return stored.get(value)

    def on_part(part: Expr) -> Expr:
        if isinstance(part, Load) and (narrow := stored_as(part.value)):
            return load(narrow, part.indices).to(part.dtype)
        return part

    def on_view(view: View) -> View:
        if not (narrow := stored_as(view.value)):
            return view
        wide = replace(view.value, name=f"{view.value.name}_wide{len(nodes)}", data=None)
        nodes.append(Map(output=wide, body=load(narrow, axes_of(wide.shape)).to(wide.dtype)))
        return replace(view, value=wide)

    for node in graph.nodes:
        if types and not isinstance(node, Control):
            node = node.rewritten(lambda expr: expr.transformed(on_part), on_view)
        nodes.append(node)
    return graph.with_nodes(nodes)

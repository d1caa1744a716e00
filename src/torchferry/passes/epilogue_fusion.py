"""Moves the elementwise work after a matmul into the matmul.

A scale or shift per column, such as a batch norm, goes into the weights. A residual and a clamp
are applied in registers. Whatever remains runs on each block while it is in cache.
"""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from torchferry.ir.dtype import DType
from torchferry.ir.graph import Graph
from torchferry.ir.index import Index, at_axes, axes_of, flatten, unflatten
from torchferry.ir.nodes import Map, Matmul, Node
from torchferry.ir.scalar import Apply, Const, Expr, Load, Lookup, Partial
from torchferry.ir.value import Array, Value, View
from torchferry.passes.fusion import LONGEST_KEY

PARTIAL = Partial()


def _per_column(node: Matmul, expr: Expr) -> Array | None:
    """The expression's value in each column, if that is constant and finite."""
    columns = node.shape[-1].constant
    if columns is None:
        return None
    if isinstance(expr, Const):
        values: Array = np.full(columns, expr.number, np.float32)
    elif isinstance(expr, Load) and expr.value.data is not None:
        start = (expr.address - node.grid_axes[1]).constant
        if start is None:
            return None
        values = expr.value.data.reshape(-1)[start : start + columns]
    else:
        return None
    return values if np.isfinite(values).all() else None


def _constant(node: Matmul, role: str, data: Array, like: View | None) -> View:
    name = f"{like.value.name if like else role}_{node.output.name}"
    return View.of(Value.constant(name, data), bool(like and like.must_be_dense))


def _whole_constant(view: View) -> Array | None:
    return view.value.data if view == View.of(view.value, view.must_be_dense) else None


def _bias(node: Matmul) -> Array | None:
    return _whole_constant(node.bias) if node.bias else np.zeros(node.shape[-1].most, np.float32)


def _with_scale(node: Matmul, scale: Array) -> Matmul | None:
    weights, bias = _whole_constant(node.weights), _bias(node)
    if weights is None or bias is None or weights.ndim != 3:
        return None
    groups = len(weights) if node.window else 1
    with np.errstate(all="ignore"):
        scaled = np.multiply(weights, scale.reshape(groups, 1, -1))
        new_bias = np.multiply(bias, scale)
    if not np.isfinite(scaled).all():
        return None
    return replace(
        node,
        weights=_constant(node, "weights", scaled, node.weights),
        bias=node.bias and _constant(node, "bias", new_bias, node.bias),
    )


def _with_addend(node: Matmul, addend: Expr) -> Matmul | None:
    shift, bias = _per_column(node, addend), _bias(node)
    if shift is not None and bias is not None:
        return replace(node, bias=_constant(node, "bias", np.add(bias, shift), node.bias))
    if not isinstance(addend, Load):
        return None
    offset = addend.address - flatten(node.grid_axes, node.grid)
    if any(atom.extent is not None for atom in offset.atoms):
        return None
    residual = View(addend.value, node.grid, (node.grid[1], Index.of(1)), offset)
    return replace(node, epilogue=replace(node.epilogue, residual=residual))


def _absorbing(node: Matmul, op: str, other: Expr) -> Matmul | None:
    """The matmul that also does `op` with `other`, if its fixed stages can."""
    epilogue = node.epilogue
    is_clamped = (epilogue.low, epilogue.high) != (-math.inf, math.inf)
    if op in ("max", "min") and isinstance(other, Const) and not math.isnan(other.number):
        pick = max if op == "max" else min
        low, high = (pick(bound, float(other.number)) for bound in (epilogue.low, epilogue.high))
        return replace(node, epilogue=replace(epilogue, low=low, high=high))
    if is_clamped or epilogue.residual:
        return None
    if op == "mul" and (scale := _per_column(node, other)) is not None:
        return _with_scale(node, scale)
    return _with_addend(node, other) if op == "add" else None


def _with_partial_for(step: Expr, finish: Expr) -> Expr:
    # Marked first: in relu(relu(partial)), the outer step would else match in its turn.
    marker = Partial("absorbed")
    marked = finish.transformed(lambda part: marker if part == step else part)
    return marked.transformed(lambda part: PARTIAL if part == marker else part)


def _peeled(node: Matmul, finish: Expr, scales_weights: bool) -> Matmul:
    """Absorb the innermost operations of `finish` for as long as that is possible."""
    while finish != PARTIAL:
        step, *more = (part for part in finish.parts if PARTIAL in part.operands)
        others = [operand for operand in step.operands if operand != PARTIAL]
        if more or not isinstance(step, Apply) or len(step.operands) != 2 or len(others) != 1:
            break
        if step.op == "mul" and not scales_weights:
            break
        absorbed = _absorbing(node, step.op, others[0])
        if absorbed is None:
            break
        node = absorbed
        finish = _with_partial_for(step, finish)
    return replace(
        node, epilogue=replace(node.epilogue, finish=None if finish == PARTIAL else finish)
    )


def _can_follow(node: Map, matmul: Matmul) -> bool:
    """Whether the map reads each element of the matmul just where it writes its own."""
    if node.output.dtype != DType.float32 or node.output.count != matmul.output.count:
        return False
    finish = matmul.epilogue.finish
    if finish and len(finish.key) + len(node.body.key) > LONGEST_KEY:
        return False
    own = flatten(axes_of(node.output.shape), node.output.shape)
    is_indirect = any(isinstance(a, Lookup) and a.source.loads for a in node.body.atoms)
    reads = (one for one in node.body.loads if one.value is matmul.output)
    return not is_indirect and all(one.address == own for one in reads)


def _fused(node: Map, matmul: Matmul, scales_weights: bool) -> Matmul:
    so_far = matmul.epilogue.finish or PARTIAL
    marked = node.body.transformed(
        lambda part: PARTIAL if isinstance(part, Load) and part.value is matmul.output else part
    )
    place = unflatten(flatten(matmul.grid_axes, matmul.grid), node.output.shape)
    finish = marked.transformed(lambda part: so_far if part == PARTIAL else part, at_axes(place))
    origins = tuple(dict.fromkeys(matmul.origins + node.origins))
    return _peeled(replace(matmul, output=node.output, origins=origins), finish, scales_weights)


def fuse_epilogues(graph: Graph, scales_weights: bool = True) -> Graph:
    """Weights that are to be stored in 16 bits must stay as they are."""
    readers = Counter(value for node in graph.nodes for value in node.reads())
    pinned = graph.pinned
    nodes: dict[Value, Node] = {}
    for node in graph.nodes:
        if isinstance(node, Map):
            for value in reversed(node.reads()):
                source = nodes.get(value)
                is_private = readers[value] == 1 and value not in pinned
                if is_private and isinstance(source, Matmul) and _can_follow(node, source):
                    del nodes[value]  # it now runs here, where the map's other inputs exist
                    node = _fused(node, source, scales_weights)
                    break
        nodes[node.output] = node
    return graph.with_nodes(nodes.values())

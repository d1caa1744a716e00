"""Computes only the rows that are read.

A classifier takes one token of its encoder's result, so most of the last layer runs for that one.
"""

from dataclasses import dataclass, replace
from typing import Any

from torchferry.ir.graph import Graph
from torchferry.ir.index import Axis, Index, Shape, as_shape, at_axes, axes_of
from torchferry.ir.kv_attention import CachedAttention
from torchferry.ir.nodes import Attention, LayerNorm, Map, Matmul, Node, Reduce, Softmax
from torchferry.ir.scalar import Expr, Load, load
from torchferry.ir.value import Value, View


@dataclass(frozen=True)
class _Span:
    """Evenly spaced positions along an axis."""

    start: Index
    step: Index
    count: Index


_Spans = tuple[_Span | None, ...]
"""For each axis; None stands for all of it."""


def _counter(index: Index) -> Index:
    return next((Index.of(atom) for atom in index.atoms if isinstance(atom, Axis)), Index.of(0))


def _span(index: Index, extent: Index) -> _Span | None:
    varying = [atom for atom in index.atoms if atom.extent is not None]
    if len(varying) > 1 or not all(isinstance(atom, Axis) for atom in varying):
        return None
    count = varying[0].extent if varying else Index.of(1)
    assert count
    if count == extent or any(part.depends_on_data for part in (index, count, extent)):
        return None
    start = index.replaced(lambda atom: Index.of(0) if atom in varying else None)
    step = index.replaced(lambda atom: Index.of(1) if atom in varying else None) - start
    is_even = index == start + step * _counter(index) and (count == 1 or step.least > 0)
    return _Span(start, step, count) if is_even and index.is_within(extent) else None


def _shape(value: Value, spans: _Spans) -> Shape:
    return tuple(span.count if span else n for span, n in zip(spans, value.shape, strict=True))


def _places(value: Value, spans: _Spans) -> Shape:
    """Where each element of the cropped value lies in the whole one."""
    pairs = zip(spans, axes_of(_shape(value, spans)), strict=True)
    return tuple(span.start + span.step * axis if span else axis for span, axis in pairs)


def _only(axis: int, span: _Span | None, value: Value) -> _Spans:
    return tuple(span if at == axis else None for at in range(value.rank))


def _row_axes(node: Node, spans: _Spans) -> tuple[int, dict[str, int]] | None:
    """For a kernel call: the axis of its independent rows, and the same in its views, by name."""
    if isinstance(node, LayerNorm | Softmax):
        return 0, {"input": 0}
    if isinstance(node, Matmul) and not node.window:
        return 1, {"input": 1}
    if isinstance(node, Attention) and not node.is_causal:
        return 1, {"query": 2, "mask": 2} if node.mask else {"query": 2}
    if isinstance(node, CachedAttention) and spans[0] and spans[0].count == 1:
        return 0, {"query": 0}
    return None


def _cropped(node: Node, spans: _Spans) -> tuple[list[Node], _Spans]:
    """Nodes that compute at least those spans, and the spans that they do compute."""
    old, rows = node.output, _row_axes(node, spans)
    if rows:
        spans = _only(rows[0], spans[rows[0]], old)
    if not any(spans) or not (rows or isinstance(node, Map | Reduce)):
        return [node], ()
    output = replace(old, name=f"{old.name}_cropped", shape=_shape(old, spans))
    if isinstance(node, Map | Reduce):
        reduced = axes_of(node.extents, old.rank) if isinstance(node, Reduce) else ()
        body = node.body.transformed(replace=at_axes(_places(old, spans) + reduced))
        return [replace(node, output=output, body=body)], spans
    assert rows
    nodes: list[Node] = []
    changes: dict[str, Any] = {"shape": output.shape} if isinstance(node, Matmul) else {}
    if isinstance(node, CachedAttention) and spans[0]:
        changes["first_query"] = node.first_query + spans[0].start
    for name, axis in rows[1].items():
        whole = getattr(node, name).value
        own = _only(axis, spans[rows[0]], whole)
        part = Value(f"{output.name}_{name}", whole.dtype, _shape(whole, own))
        nodes.append(Map(output=part, body=load(whole, _places(whole, own)), origins=node.origins))
        changes[name] = View.of(part)
    return [*nodes, replace(node, output=output, **changes)], spans


def _note_reads(node: Node, wanted: dict[Value, _Spans]) -> None:
    for access in node.accesses():
        value = access.value
        spans: _Spans = (None,) * value.rank
        if isinstance(access, Load) and len(access.indices) == value.rank:
            spans = tuple(map(_span, access.indices, value.shape))
        pairs = zip(spans, wanted.get(value, spans), strict=True)
        wanted[value] = tuple(new if new == known else None for new, known in pairs)


def crop_unread_rows(graph: Graph) -> Graph:
    wanted: dict[Value, _Spans] = {value: (None,) * value.rank for value in graph.pinned}
    smaller: dict[Value, tuple[Value, _Spans]] = {}
    backwards: list[Node] = []
    pending = list(graph.nodes)
    while pending:
        node = pending.pop()
        (*before, new), spans = _cropped(node, wanted.get(node.output, (None,) * node.output.rank))
        if spans:
            smaller[node.output] = new.output, spans
        _note_reads(new, wanted)
        backwards.append(new)
        pending += before

    def on_part(part: Expr) -> Expr:
        if not isinstance(part, Load) or part.value not in smaller:
            return part
        value, spans = smaller[part.value]
        pairs = zip(spans, part.indices, strict=True)
        return load(value, as_shape(_counter(index) if span else index for span, index in pairs))

    return graph.with_nodes(
        node
        if smaller.keys().isdisjoint(node.reads())
        else node.rewritten(lambda expr: expr.transformed(on_part), lambda view: view)
        for node in reversed(backwards)
    )

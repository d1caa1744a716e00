"""The IR as text: `str(graph)` and `str(node)`. Equal graphs print alike, in any process."""

from __future__ import annotations

from dataclasses import MISSING, fields, is_dataclass
from textwrap import indent
from typing import TYPE_CHECKING, Any

from torchferry.ir.index import Symbol
from torchferry.ir.kernel import Kernel
from torchferry.ir.value import Value, View
from torchferry.runtime.modules import CFunction

if TYPE_CHECKING:
    from collections.abc import Iterable

    from torchferry.ir.graph import Graph
    from torchferry.ir.nodes import Node

_INDENT = "    "


def _declared(values: Iterable[Value]) -> str:
    return ", ".join(f"{value.name}: {value.signature}" for value in values)


def _view(view: View) -> str:
    name = _text(view.value)
    if view == View.of(view.value, view.must_be_dense):
        return name
    geometry = f"shape={_text(view.shape)}, strides={_text(view.strides)}, offset={view.offset}"
    return f"view({name}, {geometry})"


def _fields(item: Any, without: Iterable[str] = ()) -> str:
    """Of a dataclass, but for those that have their defaults or that `repr` leaves out."""
    shown = ((one, getattr(item, one.name)) for one in fields(item) if one.repr)
    return ", ".join(
        f"{one.name}={_text(it)}"
        for one, it in shown
        if one.name not in without
        and it is not None
        and (one.default is MISSING or it != one.default)
    )


def _text(item: object) -> str:
    if isinstance(item, Value):
        return item.name if item.data is None else f"{item.name}: const {item.signature}"
    if isinstance(item, View):
        return _view(item)
    if isinstance(item, Symbol):
        return item.name
    if isinstance(item, tuple):
        return f"[{', '.join(map(_text, item))}]"
    if is_dataclass(item) and not isinstance(item, Kernel | CFunction):
        return f"{type(item).__name__}({_fields(item, ['origins'])})"
    return repr(item)


def node_text(node: Node) -> str:
    details = _fields(node, without=("output", "origins", "results", "regions"))
    line = f"{_declared(node.outputs)} = {type(node).__name__}({details})"
    operators = dict.fromkeys(one.operator for one in node.origins)
    regions = (indent(str(region), _INDENT) for region in getattr(node, "regions", ()))
    return "\n".join([line + f"  # {', '.join(operators)}" * bool(operators), *regions])


def graph_text(graph: Graph) -> str:
    body = [
        *(f"size {one.bounds[0]} <= {one.name} <= {one.bounds[1]}" for one in graph.symbols),
        *(f"guard {guard.holds}" for guard in graph.guards),
        *(f"state {path!r} is {_declared([value])}" for path, value in graph.state.items()),
        *map(str, graph.nodes[: graph.invariant_count]),
        *["repeats start here"] * graph.is_repeated,
        *map(str, graph.nodes[graph.invariant_count :]),
        *(f"update {path!r} to {value.name}" for path, value in graph.updates.items()),
        f"return {', '.join(value.name for value in graph.outputs.values())}",
    ]
    heading = f"graph {graph.name}({_declared(graph.inputs.values())}):"
    return "\n".join([heading, *(indent(text, _INDENT) for text in body)])

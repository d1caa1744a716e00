"""Questions about a traced graph."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import fx

from torchferry.aten import SYMBOLIC


def is_size(node: fx.Node) -> bool:
    """A number that follows from the inputs' shapes, whichever tensor tracing asked for it."""
    example = node.meta.get("val")
    if not isinstance(example, SYMBOLIC):
        return isinstance(example, int | float)
    return not fx.experimental.symbolic_shapes.free_unbacked_symbols(example)


def operator_of(node: fx.Node) -> object:
    """The same for all overloads."""
    return getattr(node.target, "overloadpacket", None)


def is_random(node: fx.Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def ancestors(
    nodes: Iterable[fx.Node], stop: Callable[[fx.Node], bool] = lambda _: False
) -> list[fx.Node]:
    """The nodes and those whose values they derive from, in order, with none beyond a `stop`."""
    found: set[fx.Node] = set()
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if node not in found and not is_size(node):
            found.add(node)
            pending += [] if stop(node) else node.all_input_nodes
    return sorted(found)


def evaluated(result: fx.Node, constant: Callable[[fx.Node], Any]) -> torch.Tensor | None:
    """None if it depends on an input or a dynamic size."""
    nodes = ancestors([result])
    if any(node.op == "placeholder" or any(map(is_size, node.all_input_nodes)) for node in nodes):
        return None
    values: dict[fx.Node, Any] = {}
    for node in nodes:
        target: Any = node.target
        args, kwargs = fx.node.map_arg((node.args, dict(node.kwargs)), values.__getitem__)
        values[node] = constant(node) if node.op == "get_attr" else target(*args, **kwargs)
    value: torch.Tensor = values[result]
    return value

"""Nodes that hold graphs of their own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from torchferry.ir.graph import Graph, Program
from torchferry.ir.index import Index
from torchferry.ir.nodes import NewKey, Node, OnExpr, OnView
from torchferry.ir.value import Value


@dataclass(frozen=True, kw_only=True)
class Control(Node):
    """Its regions read outer values as they are stored, and write `results` themselves."""

    regions: tuple[Graph, ...]
    flag: Value
    """The bool that decides what runs next."""
    results: tuple[Value, ...]

    @property
    def outputs(self) -> tuple[Value, ...]:
        """What the regions write: the results, and what they hand to one another."""
        return tuple(dict.fromkeys(v for region in self.regions for v in region.outputs.values()))

    @property
    def flops(self) -> Index:
        """Of one pass through every region."""
        return sum((node.flops for region in self.regions for node in region.nodes), Index.of(0))

    def rewritten(self, on_expr: OnExpr, on_view: OnView) -> Self:
        return self

    def reads(self) -> list[Value]:
        read = (self.flag, *(value for region in self.regions for value in region.inputs.values()))
        own = set(self.outputs)
        return [value for value in dict.fromkeys(read) if value not in own]

    @property
    def pins(self) -> list[Value]:
        return self.reads()


@dataclass(frozen=True, kw_only=True)
class Cond(Control):
    """Runs the first region if `flag` holds, and otherwise the second."""


@dataclass(frozen=True, kw_only=True)
class While(Control):
    """Four regions: start, then for as long as test sets `flag`, body and carry.

    Start gives the results their first values. The body computes their next ones, which carry
    copies over them.
    """


def all_nodes(graph: Graph) -> Iterator[Node]:
    """Those inside regions too."""
    for node in graph.nodes:
        yield node
        if isinstance(node, Control):
            for region in node.regions:
                yield from all_nodes(region)


def uses_rng(program: Program) -> bool:
    """Whether any result can depend on the session's RNG."""
    nodes = [node for method in program.methods for node in all_nodes(method)]
    keys = {node.output for node in nodes if isinstance(node, NewKey)}
    return bool(keys) and any(not keys.isdisjoint(node.reads()) for node in nodes)

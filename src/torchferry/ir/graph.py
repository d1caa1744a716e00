"""A method's graph, and a program of methods."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from torchferry.ir.dtype import DType
from torchferry.ir.index import Symbol
from torchferry.ir.nodes import Node
from torchferry.ir.printer import graph_text
from torchferry.ir.scalar import Expr
from torchferry.ir.value import Array, Value


@dataclass(frozen=True)
class Guard:
    """A condition on the dynamic sizes, beyond their bounds, checked on entry."""

    holds: Expr
    message: str


@dataclass(frozen=True)
class Graph:
    """Nodes in running order. Each output and update is written by a node of its own."""

    name: str
    nodes: tuple[Node, ...]
    inputs: Mapping[str, Value]
    outputs: Mapping[str, Value]
    state: Mapping[str, Value] = field(default_factory=dict)
    updates: Mapping[str, Value] = field(default_factory=dict)
    """New values of the state, which take effect only when the whole call has succeeded."""
    symbols: tuple[Symbol, ...] = ()
    """Those read from the inputs' shapes come first."""
    guards: tuple[Guard, ...] = ()
    is_repeated: bool = False
    """A procedure runs it many times over, changing only the first input."""
    invariant_count: int = 0
    """This many nodes, the first, are loop-invariant: they need not run again then."""

    def __str__(self) -> str:
        return graph_text(self)

    @property
    def sizes(self) -> list[Symbol]:
        """The dynamic sizes that the caller chooses."""
        return [symbol for symbol in self.symbols if not symbol.is_from_data]

    @property
    def results(self) -> set[Value]:
        return {*self.outputs.values(), *self.updates.values()}

    @property
    def pinned(self) -> set[Value]:
        """What no pass may fuse away or lay out anew."""
        return self.results.union(*(node.pins for node in self.nodes))

    def with_nodes(self, nodes: Iterable[Node]) -> Graph:
        return replace(self, nodes=tuple(nodes))


@dataclass(frozen=True)
class Program:
    """Methods that share weights and state. The first is the default."""

    methods: tuple[Graph, ...]
    initial_state: Mapping[str, Array]
    narrow_types: tuple[DType, ...] = ()
    """The half types that the model keeps weights in."""

"""What capture hands to lowering: functional ATen graphs with their parts labelled."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import sympy
import torch
from torch import fx

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass(frozen=True)
class DynamicSize:
    name: str
    least: int
    most: int


@dataclass(frozen=True)
class AtenMethod:
    name: str
    graph: fx.Graph
    inputs: Mapping[str, fx.Node]
    outputs: Mapping[str, fx.Node]
    stored: Mapping[fx.Node, tuple[str, torch.Tensor]]
    """Parameters, buffers and constants, with their paths in the model."""
    updates: Mapping[str, fx.Node]
    """New values for stored tensors, by path. What any method updates is state in all."""
    sizes: Mapping[sympy.Symbol, DynamicSize]
    guards: tuple[sympy.Basic, ...]
    """What tracing assumed of the sizes."""
    widens_halves: bool = False
    """The graph does arithmetic on half tensors, so only its outputs are rounded."""
    is_repeated: bool = False
    """A procedure runs it many times over, changing only the first input."""
    kept_in_float: frozenset[fx.Node] = frozenset()
    """The layers that quantizing leaves alone."""


def fixed_argument(placeholder: fx.Node) -> object:
    """For one that is neither an input nor stored: a Python argument as traced, or the empty token
    that orders effects."""
    traced = placeholder.meta.get("val")
    return torch.empty(0) if isinstance(traced, torch.Tensor) else traced


def operator_calls(program: torch.nn.Module) -> Iterator[fx.Node]:
    """Those inside branches and loops too."""
    for part in program.modules():
        if isinstance(part, fx.GraphModule):
            yield from (node for node in part.graph.nodes if node.op == "call_function")

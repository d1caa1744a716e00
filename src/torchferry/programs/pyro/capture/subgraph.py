"""Cuts one method out of a recorded graph: only the nodes that its outputs need."""

import linecache
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import fx

from torchferry.aten import SYMBOLIC, AtenMethod, DynamicSize
from torchferry.capture.compat import make_fx, pytree
from torchferry.capture.compat.symbolic import size_expression
from torchferry.capture.guards import binding_guards
from torchferry.capture.structure import unique_names
from torchferry.capture.user_code import Line
from torchferry.errors import UnsupportedError
from torchferry.programs.pyro.capture.graphs import ancestors, is_size
from torchferry.programs.pyro.capture.recording import Recording
from torchferry.programs.pyro.capture.runner import aten
from torchferry.programs.pyro.capture.sizes import solved

_COPIES = (aten.lift_fresh_copy.default, aten.alias.default, aten.detach.default)


def place_of(node: fx.Node) -> tuple[Line | None, str | None]:
    """The user's line and site."""
    meta = (node.meta.get("forward") or node).meta
    return meta.get("line"), meta.get("site")


def _stack_trace(node: fx.Node) -> str | None:
    line, site = place_of(node)
    if line is None:
        return None
    code = linecache.getline(*line).strip() + ("" if site is None else f" (site {site!r})")
    return f'File "{line[0]}", line {line[1]}, in model\n    {code.strip()}'


def symbols_in(node: fx.Node) -> set[sympy.Symbol]:
    examples = pytree.tree_leaves(node.meta.get("val"))
    numbers = (n for x in examples for n in (x.shape if isinstance(x, torch.Tensor) else [x]))
    return {
        symbol for n in numbers if isinstance(n, SYMBOLIC) for symbol in n.node.expr.free_symbols
    }


def _is_linear(size: sympy.Expr) -> bool:
    """Of the form a * n + b, as an input's size has to be."""
    polynomial = size.as_poly(*size.free_symbols) if len(size.free_symbols) == 1 else None
    return bool(polynomial and polynomial.degree() == 1 and polynomial.LC() > 0)


def needed_nodes(recording: Recording, results: Iterable[fx.Node]) -> list[fx.Node]:
    """In an order in which they can run."""
    nodes = ancestors(results, stop=recording.defined.__contains__)
    definitions = [recording.defined[node] for node in nodes if node in recording.defined]
    return list(dict.fromkeys(ancestors(definitions) + nodes))


class _Cutter:
    def __init__(self, recording: Recording) -> None:
        self.recording, self.graph = recording, fx.Graph()
        self.bounds = recording.sizes.bounds()
        self.guards: list[sympy.Basic] = []
        self.copies: dict[fx.Node, fx.Node] = {}
        self.stored: dict[fx.Node, tuple[str, torch.Tensor]] = {}
        self.extents: dict[sympy.Symbol, tuple[fx.Node, sympy.Expr]] = {}
        """For each symbol, a size of an input that tells it."""
        self._sizes: dict[Any, fx.Node] = {}

    def _call(self, target: Any, args: Sequence[Any], example: object) -> fx.Node:
        node = self.graph.call_function(target, tuple(args))
        node.meta["val"] = example
        return node

    def _own_symbol(self, size: torch.SymInt) -> torch.SymInt:
        """A size such as n + m gets a name, and is compared on entry with what it should be."""
        ranges = {s: make_fx.ValueRanges(b.least, b.most) for s, b in self.bounds.items()}
        span = make_fx.bound_sympy(size_expression(size), ranges)
        own = self.recording.sizes.symbols.new(max(make_fx.example_of(size), 2))
        name = unique_names([*(bound.name for bound in self.bounds.values()), "d"], "d")[-1]
        self.bounds[size_expression(own)] = DynamicSize(
            name, max(int(span.lower), 0), int(span.upper)
        )
        self.guards.append(sympy.Eq(size_expression(own), size_expression(size)))
        return own

    def declare(self, inputs: Mapping[str, fx.Node]) -> dict[str, fx.Node]:
        declared: dict[str, fx.Node] = {}
        for name, old in inputs.items():
            example = old.meta["val"]
            shape = [
                n
                if size_expression(n).is_Integer or _is_linear(size_expression(n))
                else self._own_symbol(n)
                for n in example.shape
            ]
            declared[name] = self.copies[old] = self.graph.placeholder(f"input{len(declared)}")
            declared[name].meta["val"] = self.recording.sizes.symbols.tensor(shape, example.dtype)
        for new in declared.values():
            for axis, size in enumerate(new.meta["val"].shape):
                for symbol in size_expression(size).free_symbols - self.extents.keys():
                    asked = self._call(aten.sym_size.int, (new, axis), size)
                    self.extents[symbol] = asked, size_expression(size)
        for old in inputs.values():
            shape, given = old.meta["val"].shape, self.copies[old].meta["val"].shape
            if list(map(size_expression, shape)) != list(map(size_expression, given)):
                args = self.copies[old], list(map(self._size, shape))
                self.copies[old] = self._call(aten.view.default, args, old.meta["val"])
        return declared

    def _size(self, number: Any) -> Any:
        """From the inputs' shapes, and not from the tensor that tracing happened to ask."""
        if not isinstance(number, SYMBOLIC):
            return number
        expression, kind = number.node.expr, number.node.pytype
        if not expression.free_symbols:
            return kind(expression)
        if (expression, kind) not in self._sizes:
            told = {symbol: self.extents[symbol] for symbol in expression.free_symbols}

            def size(*extents: int) -> Any:
                forms = (form for _, form in told.values())
                return kind(expression.xreplace(solved(zip(forms, extents, strict=True))))

            asked = [node for node, _ in told.values()]
            self._sizes[expression, kind] = self._call(size, asked, number)
        return self._sizes[expression, kind]

    def copy_of(self, old: fx.Node) -> Any:
        return self._size(old.meta["val"]) if is_size(old) else self.copies[old]

    def copy(self, old: fx.Node) -> None:
        if old in self.copies:
            return
        if old in self.recording.defined:
            self.copies[old] = self.copies[self.recording.defined[old]]
        elif old.target in _COPIES:
            self.copies[old] = self.copies[old.all_input_nodes[0]]
        elif old.op == "get_attr":
            tensor, name = self.recording.constant(old), f"constant{len(self.stored)}"
            with self.graph.inserting_before():
                new = self.copies[old] = self.graph.placeholder(name)
            new.meta["val"] = self.recording.sizes.symbols.tensor(tensor.shape, tensor.dtype)
            self.stored[new] = name, tensor
        else:
            new = self.copies[old] = self.graph.node_copy(old, self.copy_of)
            new.meta = {"val": old.meta.get("val"), "stack_trace": _stack_trace(old)}

    def late_guards(self) -> Iterator[sympy.Basic]:
        """What tracing assumed of sizes that come from data."""
        known = set(self.extents).union(*map(symbols_in, self.graph.nodes))
        assertions = self.recording.sizes.symbols.assertions()
        return (holds for holds in assertions if holds.free_symbols <= known)


def cut(
    recording: Recording,
    name: str,
    inputs: Mapping[str, fx.Node],
    outputs: Mapping[str, fx.Node],
    effects: Sequence[fx.Node] = (),
) -> AtenMethod:
    """`effects` are run though no output needs them."""
    for output, node in outputs.items():
        if not symbols_in(node) <= recording.sizes.bounds().keys():
            raise UnsupportedError(f"the shape of {output} depends on the values in the data")
    cutter = _Cutter(recording)
    declared = cutter.declare(inputs)
    for node in needed_nodes(recording, [*outputs.values(), *effects]):
        cutter.copy(node)
    results = {output: cutter.copies[node] for output, node in outputs.items()}
    cutter.graph.output(tuple(results.values()))
    graph = fx.GraphModule(torch.nn.Module(), cutter.graph).graph
    sizes = {symbol: cutter.bounds[symbol] for symbol in cutter.extents}
    traced = binding_guards(recording.sizes.guards(), sizes)
    guards = (*cutter.guards, *traced, *cutter.late_guards())
    return AtenMethod(name, graph, declared, results, cutter.stored, {}, sizes, guards)

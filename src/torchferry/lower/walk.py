"""Walks each ATen graph: folds what is constant, lowers the rest, and collects every refusal."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import fx

from torchferry.aten import AtenMethod
from torchferry.errors import UnsupportedError
from torchferry.ir.dtype import DType
from torchferry.ir.graph import Graph, Program
from torchferry.ir.index import Shape, Symbol, axes_of
from torchferry.ir.nodes import Map, Origin
from torchferry.ir.scalar import load
from torchferry.ir.value import Array, Value
from torchferry.lower import folding
from torchferry.lower.builder import Builder, scalar
from torchferry.lower.refusals import Refusals, origin_of
from torchferry.lower.sizes import Sizes
from torchferry.lower.table import LOWERINGS, Refusal

MOST_RANK = 16
MOST_SIZES = 64

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_SYMBOLIC_TYPES = {
    torch.SymInt: DType.int64,
    torch.SymFloat: DType.float64,
    torch.SymBool: DType.bool,
}


class _Unknown(Exception):
    """An argument comes from an operator that was refused, and has no type that we can hold."""


def dtype_of(dtype: torch.dtype) -> DType:
    name = str(dtype).removeprefix("torch.")
    if name not in DType.__members__:
        raise Refusal(f"{name} tensors are not supported")
    return DType[name]


def array_of(tensor: torch.Tensor) -> Array:
    dtype_of(tensor.dtype)
    if tensor.layout != torch.strided:
        raise Refusal("sparse tensors are not supported")
    if tensor.is_meta:
        raise Refusal("a weight is on the meta device and has no values")
    return tensor.numpy(force=True)


class _Walk:
    def __init__(self, method: AtenMethod, state_paths: set[str], refusals: Refusals) -> None:
        self.method, self.state_paths, self.refusals = method, state_paths, refusals
        self.builder = Builder()
        self.symbols = {
            symbol: Symbol(size.name, size.least, size.most)
            for symbol, size in method.sizes.items()
        }
        self.sizes = Sizes(self.symbols)
        self.folded: dict[fx.Node, Any] = {}
        self.lowered: dict[fx.Node, Any] = {}
        self.sources: dict[fx.Node, tuple[str, ...]] = {}
        self.state: dict[str, Value] = {}

    def graph(self) -> Graph:
        method = self.method
        names = {node: name for name, node in method.inputs.items()}
        for node in method.graph.nodes:
            inherited = (name for part in node.all_input_nodes for name in self.sources[part])
            is_tensor = not isinstance(node.meta.get("val"), _SYMBOLIC)
            sources = (names[node],) if node in names else tuple(dict.fromkeys(inherited))
            self.sources[node] = sources if is_tensor else ()
            origin = Origin(f"input {names[node]}") if node in names else origin_of(node)
            with self._attempt(origin):
                self._visit(node, is_input=node in names)
        self._guard()
        outputs = self._copies("output", method.outputs)
        updates = self._copies("state", method.updates)
        return Graph(
            name=method.name,
            sizes=tuple(self.symbols.values()),
            guards=tuple(self.builder.guards.values()),
            inputs={
                name: self.lowered[node] for node, name in names.items() if node in self.lowered
            },
            state=self.state,
            nodes=tuple(self.builder.nodes),
            outputs=outputs,
            updates=updates,
        )

    @contextmanager
    def _attempt(self, origin: Origin) -> Iterator[None]:
        self.builder.origin = origin
        try:
            yield
        except Refusal as refusal:
            self.refusals.add(origin, str(refusal))
        except _Unknown:
            pass

    def _visit(self, node: fx.Node, is_input: bool) -> None:
        if is_input:
            self.lowered[node] = self._typed(node.meta["val"])
        elif node in self.method.stored:
            path, tensor = self.method.stored[node]
            if path in self.state_paths:
                self.lowered[node] = self.state[path] = self._typed(node.meta["val"])
            else:
                self.folded[node] = tensor.detach().cpu() if not tensor.is_meta else tensor
        elif node.op == "placeholder" and "val" in node.meta:
            self.folded[node] = node.meta["val"]  # a Python argument, fixed by tracing
        elif node.op != "call_function":
            pass
        elif node.target is operator.getitem:
            whole, index = node.all_input_nodes[0], node.args[1]
            for results in (self.folded, self.lowered):
                if whole in results:
                    results[node] = results[whole][index]
        elif str(node.target).startswith("aten.") and folding.can_fold(node, self.folded):
            self.folded[node] = folding.fold(node, self.folded)
        elif isinstance(node.meta.get("val"), (*_SYMBOLIC, int, float)):
            self.lowered[node] = self._number(node.meta["val"])
        else:
            self._call(node)

    def _call(self, node: fx.Node) -> None:
        builder = self.builder
        example: Any = node.meta.get("val")
        is_many = isinstance(example, list | tuple)
        lowering = LOWERINGS.get(str(node.target))
        try:
            examples = example if is_many else [example]
            builder.results = [self._typed(one) for one in examples if one is not None]
            # If this operator is refused, those after it can still be tried on stand-ins.
            self.lowered[node] = builder.results if is_many else next(iter(builder.results), None)
        except Refusal:
            if lowering and any(map(self._is_unknown, node.all_input_nodes)):
                raise _Unknown from None
            if lowering:
                raise
        if lowering is None:
            raise Refusal("")
        builder.input_names = self._culprits(node)
        result = lowering(builder, *self._arguments(node))
        for got, expected in zip(_as_list(result), builder.results, strict=False):
            assert (got.dtype, got.rank) == (expected.dtype, expected.rank), (node, got, expected)
            for own, traced in zip(got.shape, expected.shape, strict=True):
                builder.require_equal(own, traced)
                builder.require_at_most(0, own)
        self.lowered[node] = result

    def _is_unknown(self, node: fx.Node) -> bool:
        return node not in self.lowered and node not in self.folded

    def _culprits(self, node: fx.Node) -> tuple[str, ...]:
        """The inputs behind the operator's last integer tensors, which are its indices."""
        tensors = [n for n in node.all_input_nodes if isinstance(n.meta.get("val"), torch.Tensor)]
        integers = [n for n in tensors if not n.meta["val"].is_floating_point()]
        suspects = integers[1:] if len(integers) > 1 and integers[0] is tensors[0] else integers
        return tuple(dict.fromkeys(name for n in suspects for name in self.sources[n]))

    def _arguments(self, node: fx.Node) -> list[Any]:
        schema = getattr(node.target, "_schema")  # noqa: B009
        rest = (
            node.kwargs.get(argument.name, argument.default_value)
            for argument in schema.arguments[len(node.args) :]
        )
        return [self._argument(argument) for argument in (*node.args, *rest)]

    def _argument(self, argument: object) -> Any:
        if isinstance(argument, list | tuple):
            return [self._argument(item) for item in argument]
        if isinstance(argument, complex):
            raise Refusal("complex numbers are not supported")
        if isinstance(argument, torch.Tensor):
            return self.builder.constant(array_of(argument))
        if not isinstance(argument, fx.Node):
            return argument
        if self._is_unknown(argument):
            raise _Unknown
        if argument not in self.lowered:
            self.lowered[argument] = self._argument(self.folded[argument])
        return self.lowered[argument]

    def _number(self, number: Any) -> Any:
        if not isinstance(number, _SYMBOLIC):
            return number
        expr = number.node.expr
        if isinstance(number, torch.SymBool):
            return self.sizes.truth(expr)
        return (
            self.sizes.index(expr) if isinstance(number, torch.SymInt) else self.sizes.number(expr)
        )

    def _typed(self, example: object) -> Value:
        if not isinstance(example, torch.Tensor):
            raise Refusal(f"a {type(example).__name__} is not a tensor")
        if example.dim() > MOST_RANK:
            raise Refusal(f"tensors may have {MOST_RANK} dimensions at most")
        if example.layout != torch.strided:
            raise Refusal("sparse tensors are not supported")
        return self.builder.value(dtype_of(example.dtype), map(self._number, example.shape))

    def _guard(self) -> None:
        with self._attempt(Origin(self.method.name)):
            if len(self.symbols) > MOST_SIZES:
                raise Refusal(f"a method may have {MOST_SIZES} dynamic sizes at most")
            for guard in self.method.guards:
                self.builder.require(self.sizes.truth(guard), self.sizes.text(guard))

    def _copies(self, kind: str, nodes: Mapping[str, fx.Node]) -> dict[str, Value]:
        copies = {}
        for name, node in nodes.items():
            with self._attempt(Origin(f"{kind} {name}")):
                source = self._argument(node)
                if isinstance(source, Value):
                    body, shape = load(source, axes_of(source.shape)), source.shape
                else:
                    body, shape = scalar(source, _SYMBOLIC_TYPES[type(node.meta["val"])]), ()
                if kind == "state":
                    _require_same_type(body.dtype, shape, self.state.get(name))
                output = self.builder.value(body.dtype, shape)
                self.builder.nodes.append(Map(output=output, body=body))
                copies[name] = output
        return copies


def _require_same_type(dtype: DType, shape: Shape, state: Value | None) -> None:
    if state is not None and (dtype, shape) != (state.dtype, state.shape):
        raise Refusal(f"state must keep its type and shape, {state.signature}")


def _as_list(result: Value | Sequence[Value] | None) -> Sequence[Value]:
    return [result] if isinstance(result, Value) else result or []


def lower(methods: Sequence[AtenMethod]) -> Program:
    """Raise UnsupportedError with every operator that cannot be compiled."""
    refusals = Refusals()
    state_paths = {path for method in methods for path in method.updates}
    graphs = tuple(_Walk(method, state_paths, refusals).graph() for method in methods)
    if refusals:
        raise UnsupportedError(str(refusals))
    stored = dict(pair for method in methods for pair in method.stored.values())
    return Program(graphs, {path: array_of(stored[path]).copy() for path in sorted(state_paths)})

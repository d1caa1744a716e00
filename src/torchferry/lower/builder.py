"""Collects one method's nodes as its operators are lowered."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from torchferry.ir.dtype import HALVES, DType
from torchferry.ir.graph import Guard
from torchferry.ir.index import Index, Shape, Size, Symbol, as_shape, axes_of
from torchferry.ir.nodes import (
    Assemble,
    Check,
    Map,
    Matmul,
    Node,
    Origin,
    Piece,
    Reduce,
    Routine,
    SetSize,
)
from torchferry.ir.scalar import TRUE, Const, Expr, Number, apply, load, position
from torchferry.ir.value import Array, Value
from torchferry.lower.table import Refusal
from torchferry.runtime.modules import CFunction

MOST_SIZES = 64

Scalar = Number | Index | Expr
"""A Python number in the traced program: fixed, or computed from dynamic sizes."""
Element = Callable[[Shape], Expr]


class Builder:
    def __init__(self, widens_halves: bool = False, most_weights: int | None = None) -> None:
        self.widens_halves = widens_halves
        self.most_weights = most_weights
        """A matrix of weights with more elements is split."""
        self.nodes: list[Node] = []
        self.guards: dict[Expr, Guard] = {}
        self.symbols: list[Symbol] = []
        self.origin = Origin("")
        self.results: list[Value] = []
        """The types and shapes that PyTorch gives the current operator's results."""
        self.most_length: int | None = None
        """The bound that the program puts on the length of a result that is a vector."""
        self.used: set[int] = set()
        """Which of several results the program goes on to read."""
        self.input_names: tuple[str, ...] = ()
        """The method's inputs that the current operator's integer arguments derive from."""
        self.zero_padded: dict[Value, tuple[Value, Shape]] = {}
        """For a value padded with zeros, the original and the padding before each axis."""
        self.caches: dict[str, Value] = {}
        """State that starts as zeros, and that a node writes in place."""
        self._numbers: Iterator[int] = itertools.count()
        self._maps: dict[tuple[Shape, Expr], Value] = {}
        self._known: dict[Value, Array] = {}
        self._embeddings: dict[str, Value] = {}
        self._is_in_region = False

    @property
    def shape(self) -> Shape:
        return self.results[0].shape

    @property
    def dtype(self) -> DType:
        return self.results[0].dtype

    def value(self, dtype: DType, shape: Iterable[Size]) -> Value:
        return Value(f"t{next(self._numbers)}", dtype, as_shape(shape))

    def cache(self, path: str, shape: Iterable[int]) -> Value:
        if self._is_in_region:
            raise Refusal("a cache cannot be written within a branch or a loop")
        cache = self.value(DType.float32, shape)
        self.caches[path] = replace(cache, keeps_float=self.origin.keeps_float)
        return self.caches[path]

    def nothing(self) -> Value:
        """The output of a node that is run for its effect."""
        return self.value(DType.bool, [0])

    def symbol(self, name: str, least: int, most: int, is_from_data: bool = False) -> Symbol:
        if len(self.symbols) >= MOST_SIZES:
            raise Refusal(f"a method may have {MOST_SIZES} dynamic sizes at most")
        self.symbols.append(Symbol(name, least, most, is_from_data))
        return self.symbols[-1]

    def size_from_data(self, number: Expr, least: int, most: int) -> Index:
        number = number.to(DType.int64)
        holds = (number >= least) & (number <= most)
        self.check((), holds, f"expected a number from {least} to {most}, got \1", number)
        taken = {symbol.name for symbol in self.symbols}
        name = next(name for n in itertools.count(1) if (name := f"found{n}") not in taken)
        symbol = self.symbol(name, least, most, is_from_data=True)
        self.add(SetSize(output=self.nothing(), symbol=symbol, number=number))
        return Index.of(symbol)

    def stated_bound(self) -> int:
        """For a result whose length nothing else bounds."""
        if self.most_length is None:
            raise Refusal("its result needs a bound: add torch._check(result.shape[0] <= ...)")
        return self.most_length

    @contextmanager
    def region(self) -> Iterator[list[Node]]:
        """Collects apart the nodes that run only under some condition."""
        outer = self.nodes, self._maps, self._is_in_region
        self.nodes, self._maps, self._is_in_region = [], {}, True
        try:
            yield self.nodes
        finally:
            self.nodes, self._maps, self._is_in_region = outer

    def copy(self, source: Value, output: Value) -> Value:
        self.nodes.append(Map(output=output, body=load(source, axes_of(output.shape))))
        return output

    def converted(self, value: Value, dtype: DType) -> Value:
        if value.dtype == dtype:
            return value
        return self.map(value.shape, lambda at: load(value, at).to(dtype))

    def only_element(self, value: Value) -> Expr:
        self.require_equal(value.count, 1)
        return load(value, as_shape([0] * value.rank))

    def add(self, node: Node) -> Value:
        if isinstance(node, Matmul):  # fusion mixes the origins of several layers
            node = replace(node, keeps_float=self.origin.keeps_float)
        self.nodes.append(replace(node, origins=(self.origin,)))
        return node.output

    def constant(self, data: Array) -> Value:
        """Axes that merely repeat, as after `expand`, are stored once."""
        repeats = [step == 0 and n > 1 for step, n in zip(data.strides, data.shape, strict=True)]
        kept = data[(*(slice(1 if repeat else None) for repeat in repeats), ...)]
        stored = Value.constant(f"c{next(self._numbers)}", kept)
        if stored.dtype in HALVES:  # until the pass `widen_constants`
            stored = replace(stored, dtype=DType.float32)
        value = stored
        if kept.shape != data.shape:
            value = self.map(data.shape, lambda at: self.broadcast(stored, at, data.shape))
        self._known[value] = data
        return value

    def embedding(self, table: Value) -> Value:
        """The table in its role as an embedding's, which a weight format may quantize."""
        if table.data is None or table.dtype != DType.float32:
            return table
        keeps_float = self.origin.keeps_float
        name = f"{table.name}_{'exact_' * keeps_float}embedding"
        marked = replace(table, name=name, is_embedding=True, keeps_float=keeps_float)
        return self._embeddings.setdefault(name, marked)

    def known(self, value: Value) -> Array | None:
        """The elements of a value that is fixed at build time."""
        return self._known.get(value)

    def map(self, shape: Iterable[Size], element: Element) -> Value:
        extents = as_shape(shape)
        body = element(axes_of(extents))
        if (extents, body) not in self._maps:
            output = self.add(Map(output=self.value(body.dtype, extents), body=body))
            self._maps[extents, body] = output
        return self._maps[extents, body]

    def reduce(
        self,
        kind: str,
        shape: Iterable[Size],
        extents: Iterable[Size],
        element: Callable[[Shape, Shape], Expr],
    ) -> Value:
        """`element` takes the output's position, then the position along `extents`."""
        outer, inner = as_shape(shape), as_shape(extents)
        body = element(axes_of(outer), axes_of(inner, len(outer)))
        output = self.value(DType.int64 if kind.startswith("arg") else body.dtype, outer)
        return self.add(Reduce(output=output, kind=kind, extents=inner, body=body))

    def reduce_all(self, kind: str, x: Value, dtype: DType | None = None) -> Expr:
        """To one number, computed in `dtype`."""
        total = self.reduce(kind, (), x.shape, lambda _, at: load(x, at).to(dtype or x.dtype))
        return load(total, ())

    def assemble(
        self,
        pieces: Iterable[Piece],
        dtype: DType | None = None,
        shape: Iterable[Size] | None = None,
    ) -> Value:
        """By default, in the type and shape of the operator's result."""
        output = self.value(dtype or self.dtype, self.shape if shape is None else shape)
        return self.add(Assemble(output=output, pieces=tuple(pieces)))

    def routine(
        self,
        function: CFunction,
        inputs: Sequence[Value],
        results: Iterable[tuple[DType, Iterable[Size]]],
        numbers: Iterable[Size | float | Expr],
        cost: Size,
        shared: int = 0,
    ) -> list[Value]:
        """See `Routine`. Working memory is one more result."""
        values = [self.value(dtype, shape) for dtype, shape in results]
        for value in (*inputs[shared:], *values):
            if value in values or value.shape[0] != 1:
                self.require_equal(value.shape[0], values[0].shape[0])
        node = Routine(
            output=self.nothing(),
            function=function,
            inputs=tuple(inputs),
            results=tuple(values),
            numbers=tuple(map(as_expr, numbers)),
            cost=Index.of(cost),
            shared=shared,
        )
        self.add(node)
        return values

    def check(self, extents: Shape, holds: Expr, message: str, *evidence: Expr) -> None:
        """Make the call fail unless a condition on the data holds throughout `extents`."""
        if holds == TRUE:
            return
        first, second, *_ = (*(number.to(DType.int64) for number in evidence), *[position(0)] * 2)
        if culprit := " or ".join(self.input_names):
            message = f"{culprit}: {message.removeprefix(f'{culprit}: ')}"
        # An assertion's operator says nothing, unless there is a line of the user's to go with it.
        if self.origin.line or "_assert_async" not in self.origin.operator:
            message = f"{message}, in {self._place()}"
        output = self.nothing()
        self.add(
            Check(
                output=output,
                extents=extents,
                holds=holds,
                evidence=(first, second),
                message=message,
            )
        )

    def require(self, holds: Expr, expectation: str) -> None:
        """Refuse calls whose sizes break a condition.

        Export reasons as if no dynamic size were 0 or 1, so its shapes are no proof of safety.
        """
        is_late = any(isinstance(atom, Symbol) and atom.is_from_data for atom in holds.atoms)
        if is_late or holds.loads or self._is_in_region:
            self.check((), holds, f"expected {expectation}")
        elif holds != TRUE:
            self.guards.setdefault(holds, Guard(holds, f"{self._place()} expects {expectation}"))

    def require_at_most(self, small: Size, large: Size) -> None:
        self.require(position(small) <= position(large), f"{large} to be at least {small}")

    def require_equal(self, left: Size, right: Size) -> None:
        self.require(apply("eq", position(left), position(right)), f"{left} to equal {right}")

    def require_shape(self, shape: Sequence[Size], wanted: Sequence[Size]) -> None:
        for left, right in zip(shape, wanted, strict=True):
            self.require_equal(left, right)

    def require_positive(self, *sizes: Size) -> None:
        for size in sizes:
            self.require_at_most(1, size)

    def broadcast(self, value: Value, at: Sequence[Index], shape: Sequence[Size]) -> Expr:
        """The element of `value` at position `at` of a `shape` that it broadcasts to."""
        skipped = len(shape) - value.rank
        indices = []
        for own, extent, index in zip(value.shape, shape[skipped:], at[skipped:], strict=True):
            if own != 1:
                self.require_equal(own, extent)
            indices.append(Index.of(0) if own == 1 else index)
        return load(value, indices)

    def operand(self, operand: Value | Scalar, at: Shape, dtype: DType) -> Expr:
        """An argument of an elementwise operator, at one position of its result."""
        if isinstance(operand, Value):
            return self.broadcast(operand, at, self.shape).to(dtype)
        return scalar(operand, dtype)

    def full(self, shape: Iterable[Size], number: Number, dtype: DType) -> Value:
        extents = as_shape(shape)
        if (sizes := fixed(extents)) is not None:
            return self.constant(np.full(sizes, number, dtype.numpy))
        return self.map(extents, lambda _: Const(number, dtype))

    def _place(self) -> str:
        origin = self.origin
        return f"{origin.operator} ({origin.line})" if origin.line else origin.operator


def scalar(number: Scalar, dtype: DType) -> Expr:
    if isinstance(number, Index):
        number = position(number)
    return number.to(dtype) if isinstance(number, Expr) else Const(number, dtype)


def as_expr(number: Scalar) -> Expr:
    """In the type that Python would give it."""
    types: dict[type, DType] = {bool: DType.bool, float: DType.float64}
    dtype = number.dtype if isinstance(number, Expr) else types.get(type(number), DType.int64)
    return scalar(number, dtype)


def element_of(x: Value) -> Expr:
    """The current element, in a loop over the shape of `x`."""
    return load(x, axes_of(x.shape))


def fixed(sizes: Iterable[Size]) -> list[int] | None:
    """The sizes as integers, unless one is dynamic."""
    numbers = [Index.of(size).constant for size in sizes]
    return None if None in numbers else [number or 0 for number in numbers]


def with_item(items: Sequence[Index], axis: int, item: Size) -> Shape:
    return (*items[:axis], Index.of(item), *items[axis + 1 :])


def axis_of(value: Value, dim: int) -> int:
    return dim % max(value.rank, 1)

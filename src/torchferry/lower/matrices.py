"""Batches of matrices in float64, as the linear algebra routines take them."""

import math
from collections.abc import Iterable, Sequence

from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, Shape, Size, product
from torchferry.ir.scalar import FALSE, Expr, apply, load, position, where
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, element_of
from torchferry.lower.operators.views import broadcast_shapes, broadcast_to, reshape
from torchferry.runtime.modules import CFunction

WIDE = DType.float64


def as_results(b: Builder, *values: Value) -> list[Value]:
    """In the types and shapes that PyTorch gives the current operator's results."""
    return [
        b.converted(reshape(b, value, like.shape), like.dtype)
        for value, like in zip(values, b.results, strict=True)
    ]


def as_result(b: Builder, value: Value) -> Value:
    return as_results(b, value)[0]


def swapped(items: Sequence[Index]) -> Shape:
    return (*items[:-2], items[-1], items[-2])


def transposed(b: Builder, x: Value, does: bool = True) -> Value:
    return b.map(swapped(x.shape), lambda at: load(x, swapped(at))) if does else x


def side_of(b: Builder, square: Value) -> Index:
    b.require_equal(square.shape[-2], square.shape[-1])
    return square.shape[-1]


def on_diagonal(at: Shape) -> Expr:
    return apply("eq", position(at[-2]), position(at[-1]))


def identity(b: Builder, rows: Size, columns: Size) -> Value:
    return b.map((rows, columns), lambda at: on_diagonal(at).to(WIDE))


def upper_triangle(b: Builder, x: Value, shape: Shape) -> Value:
    return b.map(shape, lambda at: where(position(at[-2]) <= position(at[-1]), load(x, at), 0))


def mirrored(b: Builder, x: Value, from_upper: bool) -> Value:
    """The symmetric matrix that has one of the triangles of `x`."""
    side_of(b, x)

    def element(at: Shape) -> Expr:
        row, column = map(position, at[-2:])
        is_given = row <= column if from_upper else row >= column
        return where(is_given, load(x, at), load(x, swapped(at)))

    return b.map(x.shape, element)


def check_finite(b: Builder, x: Value, unless: Expr = FALSE) -> None:
    """Where eager's NaNs end up, and which numbers survive, differs with its LAPACK."""
    is_finite = apply("abs", element_of(x)) < math.inf
    b.check(x.shape, is_finite | unless, "expected a matrix without NaN or infinity")


def for_each(
    b: Builder,
    function: CFunction,
    inputs: Sequence[tuple[Value, int]],
    results: Iterable[tuple[DType, Iterable[Size]]],
    numbers: Iterable[Size | float],
    cost: Size,
    tables: Sequence[Value] = (),
) -> list[Value]:
    """Runs a routine over a batch of any rank. Each input comes with the rank of one item; its
    other axes are broadcast. The results' shapes are those of one item. `tables` follow the
    inputs, and already have a batch of 1."""
    batch = broadcast_shapes(*(x.shape[: x.rank - rank] for x, rank in inputs))

    def stacked(x: Value, rank: int) -> Value:
        own, item = x.shape[: x.rank - rank], x.shape[x.rank - rank :]
        if x.dtype == DType.float32:
            x = b.converted(x, WIDE)
        if product(own) == 1:
            return reshape(b, x, (1, *item))
        return reshape(b, broadcast_to(b, x, (*batch, *item)), (product(batch), *item))

    stacks = [stacked(x, rank) for x, rank in inputs]
    wanted = [(dtype, (product(batch), *item)) for dtype, item in results]
    values = b.routine(function, [*stacks, *tables], wanted, numbers, cost)
    return [reshape(b, value, (*batch, *value.shape[1:])) for value in values]

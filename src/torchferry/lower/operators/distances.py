"""Distances between tensors, and between the rows of matrices."""

import math

from torchferry.ir.dtype import DType
from torchferry.ir.index import Shape
from torchferry.ir.scalar import Expr, apply, load, lookup, position, where
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder
from torchferry.lower.operators.elementwise import is_nan
from torchferry.lower.operators.reductions import AxisReducer
from torchferry.lower.operators.views import broadcast_shapes, reshape
from torchferry.lower.table import lowers


@lowers("dist")
def dist(b: Builder, x: Value, y: Value, order: float) -> Value:
    shape = broadcast_shapes(x.shape, y.shape)

    def subtract(at: Shape) -> Expr:
        return b.broadcast(x, at, shape).to(b.dtype) - b.broadcast(y, at, shape).to(b.dtype)

    return reshape(b, AxisReducer(b, b.map(shape, subtract), None).norm(order, b.dtype), ())


def _row_norms(b: Builder, differences: Value, order: float) -> Value:
    """Unlike a vector's norm, a distance keeps a NaN at order 0, and is 0 with no coordinates."""
    along = AxisReducer(b, differences, -1)
    if order == 0:
        norms = along.reduce(
            "sum", lambda at: apply("min", apply("ceil", apply("abs", load(differences, at))), 1)
        )
    elif order == math.inf:
        largest = along.reduce("max", lambda at: apply("abs", load(differences, at)))
        norms = along.then(largest, lambda norm: apply("max", norm, 0))
    else:
        norms = along.norm(order, b.dtype)
    return reshape(b, norms, b.shape)


@lowers("_cdist_forward")
def cdist(b: Builder, x: Value, y: Value, order: float, _mode: object) -> Value:
    *batch, rows, others = b.shape
    width = x.shape[-1]
    b.require_equal(width, y.shape[-1])

    def subtract(at: Shape) -> Expr:
        *item, row, other, column = at
        own = b.broadcast(x, (*item, row, column), (*batch, rows, width))
        difference = own - b.broadcast(y, (*item, other, column), (*batch, others, width))
        # PyTorch's largest difference passes over NaN.
        return where(is_nan(difference), 0, difference) if order == math.inf else difference

    return _row_norms(b, b.map((*b.shape, width), subtract), order)


@lowers("_pdist_forward")
def pdist(b: Builder, x: Value, order: float) -> Value:
    (rows, width), (pairs,) = x.shape, b.shape

    def depth(at: Shape) -> Expr:
        """Counted from the end, the pairs of each row form a triangle. This is the row in it."""
        left = position(pairs - 1 - at[0]).to(DType.float64)
        return ((apply("sqrt", left * 8 + 1) - 1) / 2).to(DType.int64)

    depths = b.map([pairs], depth)

    def subtract(at: Shape) -> Expr:
        own = load(depths, at[:1])
        first = position(rows - 2) - own
        second = position(rows - pairs + at[0]) + apply("trunc_div", own * (own + 1), 2)
        return load(x, (lookup(first, rows), at[1])) - load(x, (lookup(second, rows), at[1]))

    return _row_norms(b, b.map((pairs, width), subtract), order)

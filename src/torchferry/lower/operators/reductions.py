"""Operators that combine elements along axes."""

import math
from collections.abc import Callable, Sequence

import torch

from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, Shape, product
from torchferry.ir.nodes import Scan, Softmax
from torchferry.ir.scalar import Expr, apply, load, position, where
from torchferry.ir.value import Value, View
from torchferry.lower.builder import Builder, Scalar, axis_of, element_of, scalar
from torchferry.lower.operators.elementwise import is_nan
from torchferry.lower.operators.views import reshape
from torchferry.lower.table import decomposes, lowers

Dims = Sequence[int] | int | None


class AxisReducer:
    """Reduces a value along some axes, which stay in the result with length 1."""

    def __init__(self, b: Builder, x: Value, dims: Dims) -> None:
        listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
        self.b, self.x = b, x
        self.axes = sorted({axis_of(x, dim) for dim in listed}) if x.rank else []
        self.extents = [x.shape[axis] for axis in self.axes]
        self.count = product(self.extents)
        self.shape = tuple(Index.of(1) if a in self.axes else n for a, n in enumerate(x.shape))

    def reduce(self, kind: str, element: Callable[[Shape], Expr] | None = None) -> Value:
        def term(outer: Shape, inner: Shape) -> Expr:
            moving = dict(zip(self.axes, inner, strict=True))
            at = tuple(moving.get(axis, index) for axis, index in enumerate(outer))
            return element(at) if element else load(self.x, at)

        return self.b.reduce(kind, self.shape, self.extents, term)

    def extreme(self, kind: str) -> Value:
        self.b.require_positive(self.count)
        return self.reduce(kind)

    def at(self, reduced: Value, at: Shape) -> Expr:
        """The element of an earlier reduction that belongs to position `at` of the input."""
        return self.b.broadcast(reduced, at, self.x.shape)

    def typed(self, dtype: DType) -> Callable[[Shape], Expr]:
        return lambda at: load(self.x, at).to(dtype)

    def then(self, reduced: Value, formula: Callable[[Expr], Expr]) -> Value:
        return self.b.map(self.shape, lambda at: formula(load(reduced, at)))

    def mean(self, dtype: DType) -> Value:
        total = self.reduce("sum", self.typed(dtype))
        return self.then(total, lambda element: element / scalar(self.count, dtype))

    def variance(self, mean: Value, correction: Scalar) -> Value:
        def square(at: Shape) -> Expr:
            distance = load(self.x, at) - self.at(mean, at)
            return distance * distance

        freedom = position(self.count).to(DType.float64) - scalar(correction, DType.float64)
        divisor = apply("max", freedom, 0).to(mean.dtype)
        return self.then(self.reduce("sum", square), lambda element: element / divisor)

    def norm(self, order: float, dtype: DType) -> Value:
        def term(at: Shape) -> Expr:
            size = apply("abs", load(self.x, at).to(dtype))
            if order == 0:
                return apply("ne", size, 0).to(dtype)
            if order == 2:
                return size * size
            return size if order in (1, math.inf, -math.inf) else apply("pow", size, order)

        def root(total: Expr) -> Expr:
            return apply("sqrt", total) if order == 2 else apply("pow", total, 1 / order)

        if math.isinf(order):
            self.b.require_positive(self.count)
            return self.reduce("max" if order > 0 else "min", term)
        total = self.reduce("sum", term)
        return total if order in (0, 1) else self.then(total, root)


def _result(b: Builder, reduced: Value) -> Value:
    return reshape(b, reduced, b.shape)


@lowers("sum.dim_IntList")
def sum_(b: Builder, x: Value, dims: Dims, _keep: bool, _dtype: object) -> Value:
    along = AxisReducer(b, x, dims)
    return _result(b, along.reduce("sum", along.typed(b.dtype)))


@lowers("prod.dim_int")
def prod(b: Builder, x: Value, dims: Dims, _keep: bool, _dtype: object) -> Value:
    along = AxisReducer(b, x, dims)
    return _result(b, along.reduce("prod", along.typed(b.dtype)))


@lowers("mean.dim")
def mean(b: Builder, x: Value, dims: Dims, _keep: bool, _dtype: object) -> Value:
    return _result(b, AxisReducer(b, x, dims).mean(b.dtype))


for _name, _lowering in {"sum": sum_, "prod": prod, "mean": mean}.items():
    lowers(_name)(lambda b, x, dtype, lowering=_lowering: lowering(b, x, None, False, dtype))


@lowers("any", "any.dim", "any.dims", "_is_any_true")
def any_(b: Builder, x: Value, dims: Dims = None, _keep: bool = False) -> Value:
    if dims == []:  # unlike the other reductions, this then reduces nothing
        return b.map(x.shape, lambda at: load(x, at).to(DType.bool).to(b.dtype))
    along = AxisReducer(b, x, dims)
    found = along.reduce("max", along.typed(DType.bool))
    return _result(b, along.then(found, lambda element: element.to(b.dtype)))


decomposes("_is_all_true")(torch.all)


def _register_extremes(kind: str) -> None:
    @lowers(kind, f"a{kind}")
    def extreme(b: Builder, x: Value, dims: Dims = None, _keep: bool = False) -> Value:
        return _result(b, AxisReducer(b, x, dims).extreme(kind))

    @lowers(f"arg{kind}")
    def place(b: Builder, x: Value, dim: int | None, _keep: bool) -> Value:
        return _result(b, AxisReducer(b, x, dim).extreme(f"arg{kind}"))

    @lowers(f"{kind}.dim")
    def both(b: Builder, x: Value, dim: int, keep: bool) -> list[Value]:
        return [extreme(b, x, dim, keep), place(b, x, dim, keep)]


_register_extremes("max")
_register_extremes("min")


@lowers("var_mean.correction")
def var_mean(
    b: Builder, x: Value, dims: Dims, correction: Scalar | None, _keep: bool
) -> list[Value]:
    along = AxisReducer(b, x, dims)
    centre = along.mean(x.dtype)
    variance = along.variance(centre, 1 if correction is None else correction)
    return [_result(b, variance), _result(b, centre)]


@lowers("var.correction")
def var(b: Builder, x: Value, dims: Dims, correction: Scalar | None, keep: bool) -> Value:
    return var_mean(b, x, dims, correction, keep)[0]


@lowers("std_mean.correction", keeps_whole=True)
def std_mean(
    b: Builder, x: Value, dims: Dims, correction: Scalar | None, keep: bool
) -> list[Value]:
    """In doubles: a deviation can fit a float32 where its square does not."""
    variance, centre = var_mean(b, b.converted(x, DType.float64), dims, correction, keep)
    deviation = b.map(b.shape, lambda at: apply("sqrt", load(variance, at)).to(b.dtype))
    return [deviation, b.converted(centre, b.dtype)]


@lowers("std.correction", keeps_whole=True)
def std(b: Builder, x: Value, dims: Dims, correction: Scalar | None, keep: bool) -> Value:
    return std_mean(b, x, dims, correction, keep)[0]


@lowers("linalg_vector_norm")
def norm(b: Builder, x: Value, order: float, dims: Dims, _keep: bool, _dtype: object) -> Value:
    return _result(b, AxisReducer(b, x, dims).norm(order, b.dtype))


def running(b: Builder, kind: str, x: Value, dim: int) -> Value:
    if not x.rank:
        return x
    body, output = element_of(x), b.value(x.dtype, x.shape)
    return b.add(Scan(output=output, body=body, kind=kind, axis=axis_of(x, dim)))


def _register_scan(name: str, kind: str) -> None:
    @lowers(name)
    def scan(b: Builder, x: Value, dim: int, _dtype: object = None) -> Value:
        return running(b, kind, b.converted(x, b.dtype), dim)


_register_scan("cumsum", "sum")
_register_scan("cumprod", "prod")
_register_scan("logcumsumexp", "logsumexp")


def _register_running_extreme(kind: str) -> None:
    @lowers(f"cum{kind}")
    def extreme(b: Builder, x: Value, dim: int) -> list[Value]:
        best = running(b, kind, x, dim)

        def if_best(at: Shape) -> Expr:
            own = load(x, at)
            is_best = apply("eq", own, load(best, at)) | is_nan(own)
            return where(is_best, position(at[dim] if at else 0), 0)

        return [best, running(b, "max", b.map(x.shape, if_best), dim)]


_register_running_extreme("max")
_register_running_extreme("min")


def _shifted_exponentials(along: AxisReducer) -> tuple[Callable[[Shape], Expr], Value]:
    """Each element less the largest, and the sum of those differences' exponentials."""
    largest = along.reduce("max")

    def shifted(at: Shape) -> Expr:
        return load(along.x, at) - along.at(largest, at)

    return shifted, along.reduce("sum", lambda at: apply("exp", shifted(at)))


@lowers("_softmax")
def softmax(b: Builder, x: Value, dim: int, _half_to_float: bool = False) -> Value:
    if x.dtype == DType.float32 and x.rank and axis_of(x, dim) == x.rank - 1:
        rows = reshape(b, x, (product(x.shape[:-1]), x.shape[-1]))
        output = b.add(Softmax(output=b.value(x.dtype, rows.shape), input=View.of(rows)))
        return reshape(b, output, x.shape)
    along = AxisReducer(b, x, dim)
    shifted, total = _shifted_exponentials(along)
    return b.map(x.shape, lambda at: apply("exp", shifted(at)) / along.at(total, at))


@lowers("_log_softmax")
def log_softmax(b: Builder, x: Value, dim: int, _half_to_float: bool) -> Value:
    along = AxisReducer(b, x, dim)
    shifted, total = _shifted_exponentials(along)
    logarithm = along.then(total, lambda element: apply("log", element))
    return b.map(x.shape, lambda at: shifted(at) - along.at(logarithm, at))

"""Operators that count elements into bins."""

import functools
import math
import operator
from collections.abc import Sequence

import torch

from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, Shape, Size, as_shape, axes_of, flatten, product
from torchferry.ir.nodes import Piece
from torchferry.ir.scalar import Const, Expr, apply, load, lookup, position, where
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, Scalar, element_of, scalar
from torchferry.lower.operators.searching import places_among
from torchferry.lower.operators.views import filling, flat, reshape
from torchferry.lower.table import Refusal, lowers

Span = tuple[Expr, Expr]


def _tally(b: Builder, count: Index, bins: Size, chosen: Index, weight: Expr) -> Value:
    """Adds up `count` weights, each in its bin."""
    shape = as_shape([bins])
    pieces = filling(shape, Const(0, weight.dtype)), Piece((count,), (chosen,), weight, True, True)
    return b.assemble(pieces, weight.dtype, shape)


@lowers("bincount", sets_sizes=True)
def bincount(b: Builder, x: Value, weights: Value | None, least: Size) -> Value:
    is_small = x.dtype.bytes == 1
    most = max(256, Index.of(least).most) if is_small else b.stated_bound()
    at = axes_of(x.shape)
    number = load(x, at).to(DType.int64)
    message = f"expected a number from 0 to {most - 1}, got \1"
    b.check(x.shape, (number >= 0) & (number < most), message, number)
    needed = b.reduce("max", (), x.shape, lambda _, at: load(x, at).to(DType.int64) + 1)
    bins = b.size_from_data(apply("max", load(needed, ()), position(least)), 0, most)
    weight = position(1)
    if weights is not None:
        b.require_equal(weights.count, x.count)
        weight = load(weights, at)
        weight = weight if weight.dtype == DType.float32 else weight.to(DType.float64)
    return _tally(b, x.count, bins, lookup(number, bins), weight)


def _span_of(b: Builder, x: Value) -> Span:
    low, high = b.reduce_all("min", x), b.reduce_all("max", x)
    is_empty = position(x.count) < 1
    return where(is_empty, 0, low), where(is_empty, 1, high)


def _usable(b: Builder, span: Span, margin: float) -> Span:
    """Checked, and given a margin if it has no width."""
    low, high = span
    holds = (low > -math.inf) & (low <= high) & (high < math.inf)
    b.check((), holds, "expected a finite range of values, lowest first")
    extra = apply("eq", low, high).to(low.dtype) * margin
    return low - extra, high + extra


@lowers("histc")
def histc(b: Builder, x: Value, bins: int, least: Scalar, most: Scalar) -> Value:
    x = flat(b, x)
    span = scalar(least, x.dtype), scalar(most, x.dtype)
    if not all(isinstance(end, Const) for end in span):
        raise Refusal("its range must be fixed")
    low, high = _usable(b, _span_of(b, x) if least == most else span, margin=1)
    element = element_of(x)
    chosen = lookup((element - low) * bins / (high - low), Index.of(bins))
    is_inside = (element >= low) & (element <= high)
    return b.converted(_tally(b, x.count, bins, chosen, is_inside.to(DType.int64)), x.dtype)


def _multiply_add(step: Expr, count: Expr, start: Expr) -> Expr:
    """`step * count + start` in float64, rounded once, as eager's fused multiply-add has it.
    Each half of the step's bits gives an exact product with a whole count below 2**26."""
    small = step * 2.0**-28  # so that splitting cannot overflow
    spread = small * (2.0**27 + 1)
    upper = (spread - (spread - small)) * 2.0**28
    term = upper * count
    total = start + term
    added = total - start
    lost = (start - (total - added)) + (term - added)
    return total + (lost + (step - upper) * count)


def _even_edges(b: Builder, x: Value, bins: int, span: Sequence[float] | None) -> Value:
    if span is not None and span[0] < span[1]:
        dtype = getattr(torch, x.dtype.name)
        return b.constant(torch.linspace(span[0], span[1], bins + 1, dtype=dtype).numpy())
    ends = _span_of(b, x) if span is None else (Const(span[0], x.dtype), Const(span[1], x.dtype))
    low, high = _usable(b, ends, margin=0.5)
    step = ((high - low) / bins).to(DType.float64)

    def edge(at: Shape) -> Expr:
        """From the nearer end, so that both ends are exact."""
        is_early = position(at[0]) < (bins + 1) // 2
        steps = where(is_early, position(at[0]), position(at[0] - bins)).to(DType.float64)
        return _multiply_add(step, steps, where(is_early, low, high).to(DType.float64)).to(x.dtype)

    return b.map([bins + 1], edge)


def _histogram(
    b: Builder,
    columns: Sequence[Value],
    edges: Sequence[Value],
    weights: Value | None,
    is_density: bool,
    is_even: bool = False,
) -> Value:
    """Each column holds one coordinate of the points. A bin holds its lower edge, the last both."""
    count, shape = columns[0].count, tuple(own.count - 1 for own in edges)
    at = axes_of([count])
    insides, chosen = [], []
    for column, own, bins in zip(columns, edges, shape, strict=True):
        b.require_positive(bins)
        low, high = load(own, as_shape([0])), load(own, [bins])
        insides.append((load(column, at) >= low) & (load(column, at) <= high))
        place = load(places_among(b, own, column, goes_after=True), at) - 1
        if is_even:  # eager searches only near a guess, which shows where edges round to the same
            guess = (load(column, at) - low) * position(bins).to(low.dtype) / (high - low)
            near = where(high > low, guess.to(DType.int64), place)
            place = apply("min", apply("max", place, near - 2), near + 1)
        chosen.append(lookup(place, bins))
    weight: Expr = Const(1, DType.float64)
    if weights is not None:
        b.require_equal(weights.count, count)
        weight = load(flat(b, weights), at).to(DType.float64)
    weight = where(functools.reduce(operator.and_, insides), weight, 0)
    totals = reshape(b, _tally(b, count, product(shape), flatten(chosen, shape), weight), shape)
    if not is_density:
        return b.converted(totals, b.dtype)
    overall = b.reduce_all("sum", totals)

    def density(at: Shape) -> Expr:
        widths = (load(own, [i + 1]) - load(own, [i]) for own, i in zip(edges, at, strict=True))
        share = (load(totals, at) / overall).to(b.dtype)
        return functools.reduce(operator.truediv, widths, share)

    return b.map(shape, density)


@lowers("histogram.bins_tensor")
def histogram(
    b: Builder, x: Value, edges: Value, weights: Value | None, is_density: bool
) -> list[Value]:
    return [_histogram(b, [flat(b, x)], [edges], weights, is_density), edges]


@lowers("histogram.bin_ct")
def even_histogram(
    b: Builder,
    x: Value,
    bins: int,
    span: Sequence[float] | None,
    weights: Value | None,
    is_density: bool,
) -> list[Value]:
    edges = _even_edges(b, flat(b, x), bins, span)
    return [_histogram(b, [flat(b, x)], [edges], weights, is_density, is_even=True), edges]


def _columns(b: Builder, points: Value, count: int) -> list[Value]:
    b.require_equal(points.shape[-1], count)
    matrix = reshape(b, points, (product(points.shape[:-1]), count))

    def column(axis: int) -> Value:
        return b.map(matrix.shape[:1], lambda at: load(matrix, (*at, Index.of(axis))))

    return [column(axis) for axis in range(count)]


@lowers("_histogramdd_bin_edges")
def grid_edges(
    b: Builder, points: Value, bins: Sequence[int], spans: Sequence[float] | None, *_: object
) -> list[Value]:
    return [
        _even_edges(b, column, bins[axis], spans[2 * axis : 2 * axis + 2] if spans else None)
        for axis, column in enumerate(_columns(b, points, len(bins)))
    ]


@lowers("_histogramdd_from_bin_tensors")
def grid_histogram(
    b: Builder, points: Value, edges: Sequence[Value], weights: Value | None, is_density: bool
) -> Value:
    return _histogram(b, _columns(b, points, len(edges)), edges, weights, is_density)


@lowers("_histogramdd_from_bin_cts")
def even_grid_histogram(
    b: Builder,
    points: Value,
    bins: Sequence[int],
    spans: Sequence[float] | None,
    weights: Value | None,
    is_density: bool,
) -> Value:
    columns, edges = _columns(b, points, len(bins)), grid_edges(b, points, bins, spans)
    return _histogram(b, columns, edges, weights, is_density, is_even=True)

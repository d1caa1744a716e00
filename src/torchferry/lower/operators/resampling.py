"""Filters that resample one axis of an image, as tables of positions and weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, Shape, maximum, minimum
from torchferry.ir.scalar import Const, Expr, apply, load, lookup, position, where
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, scalar, with_item


@dataclass(frozen=True)
class Filter:
    radius: int
    weight: Callable[[Expr], Expr]
    """Of a pixel at some distance, which is not negative."""


def _cubic(slope: float) -> Filter:
    """Keys' piecewise cubic, with the given slope at distance 1."""

    def weight(d: Expr) -> Expr:
        near = ((slope + 2) * d - (slope + 3)) * d * d + 1
        far = (((d - 5) * d + 8) * d - 4) * slope
        return where(d < 1, near, where(d < 2, far, 0))

    return Filter(2, weight)


def _lanczos(distance: Expr) -> Expr:
    def sinc(x: Expr) -> Expr:
        return where(x > 0, apply("sin", x * math.pi) / (x * math.pi), 1)

    return where(distance < 3, sinc(distance) * sinc(distance / 3), 0)


LINEAR = Filter(1, lambda distance: where(distance < 1, 1 - distance, 0))
SHARP_CUBIC = _cubic(-0.75)
ANTIALIASING = {"bilinear": LINEAR, "bicubic": _cubic(-0.5), "lanczos": Filter(3, _lanczos)}


@dataclass(frozen=True)
class AxisResize:
    """How one axis changes length."""

    old: Index
    new: Index
    factor: float | None = None
    aligns_corners: bool = False

    @property
    def is_same(self) -> Expr:
        return apply("eq", position(self.old), position(self.new))

    @property
    def _ratio(self) -> tuple[Index, Index]:
        if self.aligns_corners:
            return (self.old - 1) * minimum(self.new - 1, 1), maximum(self.new - 1, 1)
        return self.old, self.new

    def step(self, dtype: DType) -> Expr:
        """Input pixels per output pixel, rounded as PyTorch rounds it."""
        if self.factor and not self.aligns_corners:
            return Const(1 / self.factor, dtype)
        return scalar(self._ratio[0], dtype) / scalar(self._ratio[1], dtype)

    def place(self, index: Index, dtype: DType) -> Expr:
        """Where an output pixel's centre lies, with the inputs' centres at whole numbers."""
        if self.aligns_corners:
            return scalar(index, dtype) * self.step(dtype)
        return (scalar(index, dtype) + 0.5) * self.step(dtype) - 0.5

    def most_taps(self, radius: int) -> Index:
        if self.factor and not self.aligns_corners:
            reach = Index.of(int(2 * radius / self.factor))
        else:
            reach = 2 * radius * self._ratio[0] // self._ratio[1]
        return minimum(maximum(reach, 2 * radius) + 2, self.old)


@dataclass(frozen=True)
class Taps:
    """Output i is the sum of weights[i, t] * input[first[i] + t], for t below counts[i].

    A position past either end of the input stands for that end.
    """

    first: Value
    counts: Value
    weights: Value


def interpolating_taps(b: Builder, stretch: AxisResize, kind: Filter, dtype: DType) -> Taps:
    """The filter at its own width, whatever the scale."""
    rows, last = [stretch.new], scalar(stretch.old - 1, dtype)

    def place(at: Shape) -> Expr:
        found = stretch.place(at[0], dtype)
        return apply("max", found, 0) if kind is LINEAR else found

    places = b.map(rows, place)
    before = b.map(rows, lambda at: apply("min", apply("floor", load(places, at)), last))

    def weight(at: Shape) -> Expr:
        share = apply("min", load(places, at[:1]) - load(before, at[:1]), 1)
        return kind.weight(apply("abs", scalar(at[1] + 1 - kind.radius, dtype) - share))

    return Taps(
        b.map(rows, lambda at: load(before, at).to(DType.int64) + (1 - kind.radius)),
        b.map(rows, lambda _: position(2 * kind.radius)),
        b.map([*rows, 2 * kind.radius], weight),
    )


def antialiasing_taps(
    b: Builder,
    stretch: AxisResize,
    kind: Filter,
    dtype: DType,
    kept: tuple[Index, Index] | None = None,
) -> Taps:
    """The filter widened by as much as the axis shrinks. `kept` is a crop's start and length."""
    start, length = kept or (Index.of(0), stretch.new)
    step = stretch.step(dtype)
    width = apply("max", step, 1)
    shape = [length, stretch.most_taps(kind.radius)]
    centres = b.map([length], lambda at: (scalar(start + at[0], dtype) + 0.5) * step)

    def edge(at: Shape, side: int) -> Expr:
        place = load(centres, at) + width * (side * kind.radius)
        return (place.to(DType.float64) + 0.5).to(DType.int64)

    def count(at: Shape) -> Expr:
        found = apply("min", edge(at, 1), position(stretch.old)) - load(first, at)
        return apply("min", found, position(shape[1]))

    def distance(at: Shape) -> Expr:
        pixel = (load(first, at[:1]) + position(at[1])).to(dtype)
        return apply("abs", (pixel - load(centres, at[:1]) + 0.5) * (1 / width))

    def unscaled(at: Shape) -> Expr:
        return where(position(at[1]) < load(counts, at[:1]), kind.weight(load(distances, at)), 0)

    def weight(at: Shape) -> Expr:
        total = load(totals, at[:1])
        return load(raw, at) / where(apply("eq", total, 0), 1, total)

    first = b.map([length], lambda at: apply("max", edge(at, -1), 0))
    counts = b.map([length], count)
    distances = b.map(shape, distance)
    raw = b.map(shape, unscaled)
    totals = b.reduce("sum", shape[:1], shape[1:], lambda at, tap: load(raw, at + tap))
    return Taps(first, counts, b.map(shape, weight))


def in_fixed_point(b: Builder, taps: Taps, unit: Expr) -> Taps:
    """With weights that are whole multiples of 1 / unit. Halves round away from zero."""

    def weight(at: Shape) -> Expr:
        scaled = load(taps.weights, at) * unit.to(DType.float64)
        return where(scaled < 0, scaled - 0.5, scaled + 0.5).to(DType.int32)

    return Taps(taps.first, taps.counts, b.map(taps.weights.shape, weight))


def filtered(b: Builder, x: Value, axis: int, taps: Taps) -> Value:
    """The weighted sums along one axis, in the weights' type."""
    length, most = taps.weights.shape

    def term(at: Shape, tap: Shape) -> Expr:
        row = [at[axis]]
        source = lookup(load(taps.first, row) + position(tap[0]), x.shape[axis])
        weight = load(taps.weights, (*row, *tap))
        share = load(x, with_item(at, axis, source)).to(weight.dtype) * weight
        return where(position(tap[0]) < load(taps.counts, row), share, 0)

    return b.reduce("sum", with_item(x.shape, axis, length), [most], term)


def rounded_byte(total: Expr, unit: Expr) -> Expr:
    """A sum over fixed-point weights, as the nearest level from 0 to 255."""
    unit = unit.to(DType.float64)
    level = (total.to(DType.float64) + unit / 2) / unit
    return apply("min", apply("max", level, 0), 255).to(DType.int32).to(DType.uint8)

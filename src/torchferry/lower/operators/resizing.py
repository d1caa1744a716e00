"""The modes of `interpolate`. Area resizing is adaptive pooling."""

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, Shape, clamped
from torchferry.ir.scalar import FALSE, Const, Expr, apply, load, lookup, position, where
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, scalar, with_item
from torchferry.lower.operators import resampling
from torchferry.lower.operators.resampling import AxisResize, Filter, Taps
from torchferry.lower.table import Refusal, lowers

_SMALL_OUTPUT = 128
"""Up to this height plus width, eager resizes an image with a kernel that rounds differently."""
_MOST_WEIGHT_BITS = 22
_Resize = Callable[[Builder, Value, Sequence[AxisResize]], Value]


def _nearest(b: Builder, x: Value, stretches: Sequence[AxisResize], is_exact: bool) -> Value:
    is_small = position(sum(b.shape[2:], Index.of(0))) <= _SMALL_OUTPUT if x.rank == 4 else FALSE
    wide = DType.float64 if x.dtype == DType.float64 else DType.float32

    def source(index: Index, stretch: AxisResize) -> Index:
        old, new = stretch.old, stretch.new
        for times in (1, 2):
            if new == old * times and stretch.factor in (None, times):
                return index // times
        single = stretch.step(DType.float32)
        if is_exact:
            small = (scalar(index, DType.float32) + 0.5) * single
            # Eager subtracts a half in a fused multiply-add, and then adds it again.
            centre = (scalar(index, DType.float64) + 0.5) * stretch.step(wide).to(DType.float64)
            large = (centre - 0.5).to(wide).to(DType.float64) + 0.5
        else:
            small = scalar(index, DType.float32) * single
            for times in (1, 2):
                is_multiple = apply("eq", position(new), position(old * times))
                small = where(is_multiple, scalar(index // times, DType.float32), small)
            large = scalar(index, wide) * stretch.step(wide)
        return lookup(where(is_small, small, large.to(DType.float32)), old)

    return b.map(b.shape, lambda at: load(x, (*at[:2], *map(source, at[2:], stretches))))


def _linear(b: Builder, x: Value, stretches: Sequence[AxisResize]) -> Value:
    if x.dtype == DType.uint8:
        return _separable(b, x, stretches, resampling.LINEAR, antialiases=False)

    def neighbours(index: Index, stretch: AxisResize) -> list[tuple[Index, Expr]]:
        place = apply("max", stretch.place(index, x.dtype), 0)
        place = where(stretch.is_same, scalar(index, x.dtype), place)
        before = lookup(place, stretch.old)
        after = lookup(position(before) + (~stretch.is_same).to(DType.int64), stretch.old)
        share = apply("min", place - scalar(before, x.dtype), 1)
        return [(before, 1 - share), (after, share)]

    def element(at: Shape) -> Expr:
        terms: list[Expr] = []
        for corner in itertools.product(*map(neighbours, at[2:], stretches)):
            source, shares = zip(*corner, strict=True)
            terms.append(load(x, (*at[:2], *source)) * reduce(operator.mul, shares))
        return sum(terms[1:], terms[0])

    return b.map(b.shape, element)


def _with_ends_merged(b: Builder, taps: Taps, extent: Index) -> tuple[Taps, Value]:
    """Taps that read one pixel, past an end, become the last of them. Also the running sums."""
    shape = taps.weights.shape

    def pixel(row: Index, tap: Index) -> Expr:
        return position(lookup(load(taps.first, [row]) + position(tap), extent))

    def term(at: Shape, other: Shape) -> Expr:
        is_shared = apply("eq", pixel(*at), pixel(at[0], *other))
        is_earlier = position(other[0]) <= position(at[1])
        return where(is_shared & is_earlier, load(taps.weights, (at[0], *other)), 0)

    def weight(at: Shape) -> Expr:
        is_last = apply("eq", position(at[1] + 1), position(shape[1]))
        is_last |= pixel(*at) < pixel(at[0], at[1] + 1)
        return where(is_last, load(sums, at), 0)

    sums = b.reduce("sum", shape, shape[1:], term)
    return Taps(taps.first, taps.counts, b.map(shape, weight)), sums


def _finest_unit(b: Builder, weights: Value) -> Expr:
    """The largest power of two that keeps every weight within an int16, as eager has it."""
    largest = b.reduce_all("max", weights)

    def candidate(_: Shape, bits: Shape) -> Expr:
        unit = apply("pow", 2, scalar(bits[0], DType.float64))
        return where(largest * unit + 0.5 < 2**15, unit, 1)

    return load(b.reduce("max", (), [_MOST_WEIGHT_BITS + 1], candidate), ())


def _separable(
    b: Builder, x: Value, stretches: Sequence[AxisResize], kind: Filter, antialiases: bool
) -> Value:
    """Across, then down. Bytes are rounded after each pass."""
    has_bytes = x.dtype == DType.uint8
    if has_bytes and x.rank != 4:
        raise Refusal("uint8 is supported for images only; convert to float first")
    make_taps = resampling.antialiasing_taps if antialiases else resampling.interpolating_taps

    def along(x: Value, axis: int, stretch: AxisResize) -> Value:
        is_skipped = stretch.is_same if has_bytes or antialiases else FALSE
        if isinstance(is_skipped, Const) and is_skipped.number:
            return x
        taps = make_taps(b, stretch, kind, DType.float64 if has_bytes else x.dtype)
        if has_bytes:
            sums = taps.weights
            if not antialiases:
                taps, sums = _with_ends_merged(b, taps, stretch.old)
            unit = _finest_unit(b, sums)
            taps = resampling.in_fixed_point(b, taps, unit)
        totals = resampling.filtered(b, x, axis, taps)

        def element(at: Shape) -> Expr:
            new = resampling.rounded_byte(load(totals, at), unit) if has_bytes else load(totals, at)
            old = load(x, with_item(at, axis, clamped(at[axis], stretch.old)))
            return where(is_skipped, old, new)

        return b.map(totals.shape, element)

    return along(along(x, 3, stretches[1]), 2, stretches[0])


def _register(name: str, resize: _Resize, takes_corners: bool = True) -> None:
    @lowers(name, f"{name}.vec", keeps_whole=True)
    def lowering(b: Builder, x: Value, _size: object, *options: Any) -> Value:
        aligns_corners = takes_corners and options[0]
        factors: Sequence[Any] = options[int(takes_corners) :]
        if len(factors) == 1 and not isinstance(factors[0], float):  # one list, or none
            factors = factors[0] or [None] * (x.rank - 2)
        if not all(isinstance(factor, float | int | None) for factor in factors):
            raise Refusal("the scale factor must be fixed; give a size instead")
        b.require_positive(*x.shape[2:], *b.shape[2:])
        stretches = [
            AxisResize(old, new, factor if factor and factor > 0 else None, aligns_corners)
            for old, new, factor in zip(x.shape[2:], b.shape[2:], factors, strict=True)
        ]
        return resize(b, x, stretches)


for _axes, _mode in enumerate(("linear", "bilinear", "trilinear"), 1):
    _register(f"upsample_{_mode}{_axes}d", _linear)
    _register(f"upsample_nearest{_axes}d", partial(_nearest, is_exact=False), False)
    _register(f"_upsample_nearest_exact{_axes}d", partial(_nearest, is_exact=True), False)
for _mode, _kind in resampling.ANTIALIASING.items():
    _register(f"_upsample_{_mode}2d_aa", partial(_separable, kind=_kind, antialiases=True))
_register("upsample_bicubic2d", partial(_separable, kind=resampling.SHARP_CUBIC, antialiases=False))

"""Nearest and bilinear resizing of images."""

import itertools
from collections.abc import Sequence

from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, Shape, maximum, minimum
from torchferry.ir.scalar import Const, Expr, apply, load, lookup, position, where
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, scalar
from torchferry.lower.operators.pooling import require_floats
from torchferry.lower.table import Refusal, lowers


def _step(old: Index, new: Index, factor: float | None, dtype: DType) -> Expr:
    """Input pixels per output pixel, rounded as PyTorch rounds it."""
    return Const(1 / factor, dtype) if factor else scalar(old, dtype) / scalar(new, dtype)


def _resized_axes(
    b: Builder, x: Value, factors: Sequence[float] | None
) -> list[tuple[Index, Index, float | None]]:
    for extent in x.shape[2:]:
        b.require_at_most(1, extent)
    given: Sequence[float | None] = factors or [None for _ in x.shape[2:]]
    return list(zip(x.shape[2:], b.shape[2:], given, strict=True))


@lowers("upsample_nearest2d.vec")
def nearest(b: Builder, x: Value, _size: object, factors: Sequence[float] | None) -> Value:
    axes = _resized_axes(b, x, factors)

    def source(index: Index, old: Index, new: Index, factor: float | None) -> Index:
        if factor in (None, 1, 2) and new in (old, old * 2):
            return index if new == old else index // 2
        if factor and new == old:
            raise Refusal("a scale factor that leaves the size unchanged is ambiguous; give a size")
        place = scalar(index, DType.float32) * _step(old, new, factor, DType.float32)
        return lookup(place, old)

    return b.map(
        b.shape,
        lambda at: load(x, (*at[:2], *(source(i, *a) for i, a in zip(at[2:], axes, strict=True)))),
    )


@lowers("upsample_bilinear2d.vec")
def bilinear(
    b: Builder, x: Value, _size: object, aligns_corners: bool, factors: Sequence[float] | None
) -> Value:
    require_floats(x)
    axes = _resized_axes(b, x, factors)

    def neighbours(
        index: Index, old: Index, new: Index, factor: float | None
    ) -> list[tuple[Index, Expr]]:
        place = scalar(index, x.dtype)
        if aligns_corners:
            place *= _step(old - 1, maximum(new - 1, 1), None, x.dtype)
        else:
            scaled = apply("max", (place + 0.5) * _step(old, new, factor, x.dtype) - 0.5, 0)
            place = where(apply("eq", position(old), position(new)), place, scaled)
        before = lookup(place, old)
        share = apply("min", place - scalar(before, x.dtype), 1)
        return [(before, 1 - share), (minimum(before + 1, old - 1), share)]

    def element(at: Shape) -> Expr:
        lines = [neighbours(index, *axis) for index, axis in zip(at[2:], axes, strict=True)]
        first, *rest = (
            load(x, (*at[:2], y, column)) * (down * across)
            for (y, down), (column, across) in itertools.product(*lines)
        )
        return sum(rest, first)

    return b.map(b.shape, element)

"""Pooling."""

import math
from collections.abc import Sequence

from torchferry.ir.dtype import FLOATS, DType
from torchferry.ir.index import (
    Index,
    Shape,
    Size,
    as_shape,
    clamped,
    flatten,
    maximum,
    minimum,
    product,
)
from torchferry.ir.scalar import TRUE, Const, Expr, apply, load, position, where
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, scalar
from torchferry.lower.operators.convolution import per_axis
from torchferry.lower.operators.views import inside, padded_element
from torchferry.lower.table import Refusal, lowers

Sizes = Sequence[Size]


class _Windows:
    """Sliding windows over a value's last axes."""

    def __init__(
        self, b: Builder, x: Value, axes: int, taps: Sizes, step: Sizes, pad: Sizes, dilation: Sizes
    ) -> None:
        self.x, self.split = x, x.rank - axes
        self.extents = x.shape[self.split :]
        self.taps, self.step, self.pad, self.dilation = (
            per_axis(sizes, axes) for sizes in (taps, step or taps, pad, dilation)
        )
        for extent in (*self.extents, *b.shape[self.split :]):
            b.require_at_most(1, extent)

    def source(self, at: Shape, tap: Sizes) -> Shape:
        parts = zip(at[self.split :], tap, self.step, self.pad, self.dilation, strict=True)
        return tuple(out * step - pad + dilation * t for out, t, step, pad, dilation in parts)

    def element(self, at: Shape, tap: Shape, fill: float) -> Expr:
        source = (*at[: self.split], *self.source(at, tap))
        return padded_element(self.x, source, Const(fill, self.x.dtype))


def require_floats(x: Value) -> None:
    if x.dtype not in FLOATS:
        raise Refusal(f"{x.dtype.name} is not supported here; convert to float first")


def _register_pools(axes: int) -> None:
    @lowers(f"max_pool{axes}d_with_indices")
    def max_pool(
        b: Builder, x: Value, taps: Sizes, step: Sizes, pad: Sizes, dilation: Sizes, _ceil: bool
    ) -> list[Value]:
        require_floats(x)
        windows = _Windows(b, x, axes, taps, step, pad, dilation)
        largest = b.reduce(
            "max", b.shape, windows.taps, lambda at, tap: windows.element(at, tap, -math.inf)
        )

        def rank(at: Shape, tap: Shape) -> Expr:
            """Highest for the element that PyTorch reports: the last NaN or the first maximum."""
            source = windows.source(at, tap)
            element = windows.element(at, tap, 0)
            place = position(flatten(source, windows.extents))
            is_largest = inside(source, windows.extents) & apply("eq", element, load(largest, at))
            lowest = Const(-(2**62), DType.int64)
            return where(apply("ne", element, element), place, where(is_largest, -place, lowest))

        best = b.reduce("max", b.shape, windows.taps, rank)
        return [largest, b.map(b.shape, lambda at: apply("abs", load(best, at)))]

    @lowers(f"avg_pool{axes}d")
    def average_pool(
        b: Builder,
        x: Value,
        taps: Sizes,
        step: Sizes,
        pad: Sizes,
        _ceil: bool,
        counts_padding: bool,
        divisor: int | None,
    ) -> Value:
        require_floats(x)
        windows = _Windows(b, x, axes, taps, step, pad, [1])
        total = b.reduce("sum", b.shape, windows.taps, lambda at, tap: windows.element(at, tap, 0))

        def count(at: Shape) -> Index:
            margins = windows.pad if counts_padding else as_shape([0] * axes)
            starts = windows.source(at, [0] * axes)
            parts = zip(starts, windows.taps, windows.extents, margins, strict=True)
            return product(
                minimum(start + taps, extent + margin) - maximum(start, -margin)
                for start, taps, extent, margin in parts
            )

        return b.map(b.shape, lambda at: load(total, at) / scalar(divisor or count(at), x.dtype))

    @lowers(f"_adaptive_avg_pool{axes}d")
    def adaptive_average_pool(b: Builder, x: Value, _size: object) -> Value:
        split = x.rank - axes
        pairs = list(zip(x.shape[split:], b.shape[split:], strict=True))
        for extent, _ in pairs:
            b.require_at_most(1, extent)

        def spans(at: Shape) -> list[tuple[Index, Index]]:
            ends = (
                (i * old // new, ((i + 1) * old + new - 1) // new)
                for i, (old, new) in zip(at[split:], pairs, strict=True)
            )
            return [(start, end - start) for start, end in ends]

        def term(at: Shape, tap: Shape) -> Expr:
            counts: Expr = TRUE
            source = []
            for (start, length), step, (extent, _) in zip(spans(at), tap, pairs, strict=True):
                counts &= position(step) < position(length)
                source.append(clamped(start + step, extent))
            return where(counts, load(x, (*at[:split], *source)), 0)

        longest = [old // new + (0 if old % new == 0 else 2) for old, new in pairs]
        total = b.reduce("sum", b.shape, longest, term)
        return b.map(
            b.shape,
            lambda at: load(total, at) / scalar(product(n for _, n in spans(at)), x.dtype),
        )


_register_pools(2)
_register_pools(3)

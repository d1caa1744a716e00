"""Pooling, its gradients, and unpooling."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from torchferry.ir.dtype import FLOATS, DType
from torchferry.ir.index import (
    Index,
    Shape,
    Size,
    as_shape,
    axes_of,
    clamped,
    flatten,
    maximum,
    minimum,
    product,
    unflatten,
)
from torchferry.ir.nodes import Piece
from torchferry.ir.scalar import TRUE, Const, Expr, apply, load, lookup, position, where
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, element_of, scalar
from torchferry.lower.operators.convolution import per_axis, pixel_under
from torchferry.lower.operators.indexing import check_indices
from torchferry.lower.operators.views import filling, inside
from torchferry.lower.table import Refusal, lowers

Sizes = Sequence[Size]
_NO_PLACE = -(2**62)


class _Windows:
    """A window on the last axes of a tensor, for each element of the pooled one."""

    kernel: Shape
    """The window's size. A tap is a position within it."""

    def __init__(self, b: Builder, whole: Shape, pooled: Shape, axes: int) -> None:
        self.whole, self.pooled, self.split = whole, pooled, len(whole) - axes
        self.extents = whole[self.split :]
        b.require_positive(*self.extents)

    def source(self, at: Shape, tap: Sizes) -> Shape:
        """A tap's position along the pooled axes. It may lie outside."""
        raise NotImplementedError

    def counts(self, at: Shape, tap: Shape) -> Expr:
        return inside(self.source(at, tap), self.extents)

    def size(self, at: Shape) -> Index:
        """What an average divides by."""
        return product(self.kernel)

    def start(self, at: Shape) -> Shape:
        return self.source(at, [0] * len(self.extents))

    def place(self, at: Shape, tap: Shape) -> Shape:
        return (*at[: self.split], *map(clamped, self.source(at, tap), self.extents))


class _Sliding(_Windows):
    def __init__(
        self,
        b: Builder,
        whole: Shape,
        pooled: Shape,
        axes: int,
        geometry: tuple[Sizes, Sizes, Sizes, Sizes],
        counts_padding: bool = False,
        divisor: int | None = None,
    ) -> None:
        super().__init__(b, whole, pooled, axes)
        kernel, stride, pad, dilation = geometry
        self.kernel, self.stride, self.pad, self.dilation = (
            per_axis(sizes, axes) for sizes in (kernel, stride or kernel, pad, dilation)
        )
        self.margins = self.pad if counts_padding else as_shape([0] * axes)
        self.divisor = divisor
        b.require_positive(*pooled[self.split :])

    def source(self, at: Shape, tap: Sizes) -> Shape:
        return pixel_under(at[self.split :], as_shape(tap), (self.stride, self.pad, self.dilation))

    def start(self, at: Shape) -> Shape:
        """The first tap that does not lie in the padding before the tensor."""
        firsts = zip(super().start(at), self.dilation, strict=True)
        return tuple(maximum(first, first % dilation) for first, dilation in firsts)

    def size(self, at: Shape) -> Index:
        if self.divisor:
            return Index.of(self.divisor)
        parts = zip(super().start(at), self.kernel, self.extents, self.margins, strict=True)
        return product(
            minimum(start + size, extent + margin) - maximum(start, -margin)
            for start, size, extent, margin in parts
        )


class _Adaptive(_Windows):
    def __init__(self, b: Builder, whole: Shape, pooled: Shape, axes: int) -> None:
        super().__init__(b, whole, pooled, axes)
        self.pairs = list(zip(self.extents, pooled[self.split :], strict=True))
        self.kernel = tuple(old // new + (0 if old % new == 0 else 2) for old, new in self.pairs)

    def source(self, at: Shape, tap: Sizes) -> Shape:
        parts = zip(at[self.split :], tap, self.pairs, strict=True)
        return tuple(out * old // new + t for out, t, (old, new) in parts)

    def _lengths(self, at: Shape) -> list[Index]:
        parts = zip(at[self.split :], self.start(at), self.pairs, strict=True)
        return [((out + 1) * old + new - 1) // new - start for out, start, (old, new) in parts]

    def counts(self, at: Shape, tap: Shape) -> Expr:
        return inside(tap, tuple(self._lengths(at)))

    def size(self, at: Shape) -> Index:
        return product(self._lengths(at))


class _Fractional(_Windows):
    """Evenly spread windows, shifted by a sample from [0, 1) for each plane and axis."""

    def __init__(self, b: Builder, x: Value, kernel: Sizes, samples: Value, axes: int) -> None:
        super().__init__(b, x.shape, b.shape, axes)
        self.kernel, self.samples = per_axis(kernel, axes), samples
        planes = as_shape([1, *x.shape[: self.split]])[-2:]
        for needed, given in zip(planes, samples.shape[:2], strict=True):
            b.require_at_most(needed, given)
        for extent, own, new in zip(self.extents, self.kernel, b.shape[self.split :], strict=True):
            b.require_at_most(new + own - 1, extent)
        sample = element_of(samples)
        b.check(samples.shape, (sample >= 0) & (sample < 1), "expected samples from 0 to below 1")

    def source(self, at: Shape, tap: Sizes) -> Shape:
        plane, dtype, found = (Index.of(0), *at[: self.split])[-2:], self.samples.dtype, []
        for axis, out in enumerate(at[self.split :]):
            room, last = self.extents[axis] - self.kernel[axis], self.pooled[self.split + axis] - 1
            # An image lists its width's sample first, and a volume its depth's.
            sample = load(self.samples, (*plane, Index.of(1 - axis if len(tap) == 2 else axis)))
            step = scalar(room, dtype) / scalar(maximum(last, 1), dtype)
            own, first = ((x * step).to(DType.int64) for x in (scalar(out, dtype) + sample, sample))
            start = where(position(out) < position(last), own - first, position(room))
            found.append(lookup(start, room + 1) + tap[axis])
        return tuple(found)

    def counts(self, at: Shape, tap: Shape) -> Expr:
        return TRUE


def _max_pool(b: Builder, x: Value, windows: _Windows) -> list[Value]:
    if x.dtype == DType.bool:
        raise Refusal("bool is not supported here")
    lowest = -math.inf if x.dtype in FLOATS else np.iinfo(x.dtype.name).min

    def element(at: Shape, tap: Shape) -> Expr:
        return where(windows.counts(at, tap), load(x, windows.place(at, tap)), lowest)

    def rank(at: Shape, tap: Shape) -> Expr:
        """Highest for the element that PyTorch reports: the last NaN or the first maximum."""
        own = element(at, tap)
        place = position(flatten(windows.source(at, tap), windows.extents))
        is_largest = windows.counts(at, tap) & apply("eq", own, load(largest, at))
        return where(apply("ne", own, own), place, where(is_largest, -place, _NO_PLACE))

    def index(at: Shape) -> Expr:
        """A dilated window may miss the tensor altogether."""
        start = position(flatten(windows.start(at), windows.extents))
        return where(load(best, at) > _NO_PLACE, apply("abs", load(best, at)), start)

    largest = b.reduce("max", b.shape, windows.kernel, element)
    best = b.reduce("max", b.shape, windows.kernel, rank)
    return [largest, b.map(b.shape, index)]


def _divided(total: Expr, size: Index) -> Expr:
    return apply("div" if total.dtype in FLOATS else "trunc_div", total, scalar(size, total.dtype))


def _average_pool(b: Builder, x: Value, windows: _Windows) -> Value:
    def term(at: Shape, tap: Shape) -> Expr:
        return where(windows.counts(at, tap), load(x, windows.place(at, tap)), 0)

    total = b.reduce("sum", b.shape, windows.kernel, term)
    return b.map(b.shape, lambda at: _divided(load(total, at), windows.size(at)))


def _zeros(b: Builder) -> Piece:
    return filling(b.shape, Const(0, b.dtype))


def _average_gradient(b: Builder, gradient: Value, windows: _Windows) -> Value:
    """The gradient of an average: each window's share goes to all of its elements."""
    b.require_shape(b.shape[: windows.split], gradient.shape[: windows.split])
    at, tap = axes_of(gradient.shape), axes_of(windows.kernel, gradient.rank)
    share = where(windows.counts(at, tap), _divided(load(gradient, at), windows.size(at)), 0)
    shares = Piece(gradient.shape + windows.kernel, windows.place(at, tap), share, True, True)
    return b.assemble([_zeros(b), shares])


def _unpool(b: Builder, x: Value, indices: Value, axes: int, accumulates: bool) -> Value:
    """Zeros, with each element of `x` at its index within its plane."""
    split, at = x.rank - axes, axes_of(x.shape)
    b.require_shape(x.shape + x.shape[:split], indices.shape + b.shape[:split])
    count = product(b.shape[split:])
    check_indices(b, indices, count)
    place = (*at[:split], *unflatten(lookup(load(indices, at), count), b.shape[split:]))
    return b.assemble([_zeros(b), Piece(x.shape, place, load(x, at), True, accumulates)])


def _register_pools(axes: int) -> None:
    def averaged(b: Builder, whole: Shape, pooled: Shape, options: Sequence[Any]) -> _Windows:
        kernel, stride, pad, _ceil, counts_padding, divisor = options
        return _Sliding(b, whole, pooled, axes, (kernel, stride, pad, [1]), counts_padding, divisor)

    @lowers(f"max_pool{axes}d_with_indices")
    def max_pool(
        b: Builder, x: Value, kernel: Sizes, stride: Sizes, pad: Sizes, dilation: Sizes, _ceil: bool
    ) -> list[Value]:
        return _max_pool(b, x, _Sliding(b, x.shape, b.shape, axes, (kernel, stride, pad, dilation)))

    @lowers(f"adaptive_max_pool{axes}d")
    def adaptive_max_pool(b: Builder, x: Value, _size: object) -> list[Value]:
        return _max_pool(b, x, _Adaptive(b, x.shape, b.shape, axes))

    @lowers(f"fractional_max_pool{axes}d")
    def fractional_max_pool(
        b: Builder, x: Value, kernel: Sizes, _size: object, samples: Value
    ) -> list[Value]:
        return _max_pool(b, x, _Fractional(b, x, kernel, samples, axes))

    @lowers(f"avg_pool{axes}d")
    def average_pool(b: Builder, x: Value, *options: Any) -> Value:
        return _average_pool(b, x, averaged(b, x.shape, b.shape, options))

    @lowers(f"_adaptive_avg_pool{axes}d")
    def adaptive_average_pool(b: Builder, x: Value, _size: object) -> Value:
        return _average_pool(b, x, _Adaptive(b, x.shape, b.shape, axes))

    @lowers(f"avg_pool{axes}d_backward")
    def average_pool_gradient(b: Builder, gradient: Value, x: Value, *options: Any) -> Value:
        return _average_gradient(b, gradient, averaged(b, x.shape, gradient.shape, options))

    @lowers(f"_adaptive_avg_pool{axes}d_backward")
    def adaptive_average_pool_gradient(b: Builder, gradient: Value, x: Value) -> Value:
        return _average_gradient(b, gradient, _Adaptive(b, x.shape, gradient.shape, axes))

    @lowers(
        f"max_pool{axes}d_with_indices_backward",
        f"adaptive_max_pool{axes}d_backward",
        f"fractional_max_pool{axes}d_backward",
    )
    def max_pool_gradient(b: Builder, gradient: Value, *rest: Any) -> Value:
        return _unpool(b, gradient, rest[-1], axes, accumulates=True)

    @lowers(f"max_unpool{axes}d", keeps_whole=True)
    def unpool(b: Builder, x: Value, indices: Value, *_geometry: object) -> Value:
        return _unpool(b, x, indices, axes, accumulates=False)


_register_pools(2)
_register_pools(3)

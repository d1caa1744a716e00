"""`grid_sample`: reading an image or a volume at positions that are data."""

import functools
import itertools
import operator
from dataclasses import dataclass
from enum import IntEnum

from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, Shape
from torchferry.ir.scalar import TRUE, Const, Expr, apply, load, lookup, where
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, scalar
from torchferry.lower.operators.resampling import SHARP_CUBIC
from torchferry.lower.table import Refusal, lowers


class _Mode(IntEnum):
    LINEAR = 0
    NEAREST = 1
    CUBIC = 2


class _Padding(IntEnum):
    ZEROS = 0
    BORDER = 1
    REFLECTION = 2


@dataclass(frozen=True)
class _Line:
    """One axis of the image."""

    extent: Index
    padding: int
    aligns_corners: bool
    is_of_volume: bool

    def _span(self, dtype: DType) -> Expr:
        """The pixels between the grid's -1 and 1."""
        return scalar(self.extent - int(self.aligns_corners), dtype)

    def in_pixels(self, coordinate: Expr) -> Expr:
        place = (coordinate + 1) * (self._span(coordinate.dtype) / 2)
        return place if self.aligns_corners else place - 0.5

    def padded(self, place: Expr) -> Expr:
        if self.padding == _Padding.ZEROS:
            return place
        if self.padding == _Padding.REFLECTION:
            margin, period = 0 if self.aligns_corners else 0.5, self._span(place.dtype) * 2
            distance = apply("abs", place + margin)
            phase = distance - apply("trunc", distance / period) * period
            place = where(period > 0, apply("min", phase, period - phase) - margin, 0)
        # Eager takes NaN to an image's first pixel, and to a volume's last.
        last = scalar(self.extent - 1, place.dtype)
        if self.is_of_volume:
            return where(place < last, apply("max", place, 0), last)
        return where(place > 0, apply("min", place, last), 0)

    def holds(self, pixel: Expr) -> Expr:
        return (pixel >= 0) & (pixel < scalar(self.extent, pixel.dtype))


def _taps(b: Builder, grid: Value, component: int, line: _Line, mode: int) -> list[list[Value]]:
    """For each point of the grid: the pixels read along one axis, and the weight of each."""
    points = grid.shape[:-1]
    raw = b.map(points, lambda at: line.in_pixels(load(grid, (*at, Index.of(component)))))
    places = raw if mode == _Mode.CUBIC else b.map(points, lambda at: line.padded(load(raw, at)))

    def tap(offset: int) -> list[Value]:
        def pixel(at: Shape) -> Expr:
            found = apply("rint" if mode == _Mode.NEAREST else "floor", load(places, at)) + offset
            return line.padded(found) if mode == _Mode.CUBIC else found

        def weight(at: Shape) -> Expr:
            if mode == _Mode.NEAREST:
                return Const(1, grid.dtype)
            share = load(places, at) - apply("floor", load(places, at))
            if mode == _Mode.LINEAR:
                return share if offset else 1 - share
            distance = apply("abs", share - offset)
            return where(distance >= 0, SHARP_CUBIC.weight(distance), distance)  # keeps a NaN

        return [b.map(points, pixel), b.map(points, weight)]

    offsets = {_Mode.NEAREST: [0], _Mode.LINEAR: [0, 1], _Mode.CUBIC: [-1, 0, 1, 2]}
    return list(map(tap, offsets[_Mode(mode)]))


@lowers("grid_sampler_2d", "grid_sampler_3d")
def grid_sample(
    b: Builder, x: Value, grid: Value, mode: int, padding: int, aligns_corners: bool
) -> Value:
    is_volume = x.rank == 5
    if is_volume and mode == _Mode.CUBIC:
        raise Refusal("bicubic sampling is supported for images only")
    b.require_equal(x.shape[0], grid.shape[0])
    b.require_positive(*x.shape[2:])
    lines = [_Line(extent, padding, aligns_corners, is_volume) for extent in x.shape[2:]]
    taps = [_taps(b, grid, len(lines) - 1 - axis, line, mode) for axis, line in enumerate(lines)]

    def element(at: Shape) -> Expr:
        point, terms = (at[0], *at[2:]), []
        for corner in itertools.product(*taps):
            pixels = [load(pixel, point) for pixel, _ in corner]
            weight = functools.reduce(operator.mul, (load(share, point) for _, share in corner))
            is_inside = functools.reduce(operator.and_, map(_Line.holds, lines, pixels), TRUE)
            found = load(x, (*at[:2], *map(lookup, pixels, x.shape[2:])))
            # Where the grid is not finite, eager gives NaN for an image and 0 for a volume.
            terms.append(
                where(is_inside, found * weight, 0)
                if is_volume
                else where(is_inside, found, 0) * weight
            )
        return sum(terms[1:], terms[0])

    return b.map(b.shape, element)

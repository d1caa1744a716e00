"""Resizing, one axis at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core import Array, Tensor, dtypes, int_list, operator, require_floating, wrap
from .weighted_sums import SparseMatrix, taken, weighted_sums


class _Filter(NamedTuple):
    radius: int
    weight: Callable[[Array], Array]
    """Of a distance, which is never negative."""
    is_antialiased: bool = False


def _triangle(x: Array) -> Array:
    return np.maximum(1 - x, 0)


def _cubic(x: Array, a: float) -> Array:
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
    return np.where(x < 1, near, np.where(x < 2, far, 0))


def _lanczos(x: Array) -> Array:
    return np.where(x < 3, np.sinc(x) * np.sinc(x / 3), 0)


class _Axis(NamedTuple):
    axis: int
    size: int
    new_size: int
    factor: float | None
    """What the user asked for, from which `new_size` was rounded."""


def _step(axis: _Axis, align_corners: bool, real: Any) -> Any:
    """Between output samples. PyTorch rounds it to the input's precision, so we must too."""
    if align_corners:
        return real(axis.size - 1) / real(axis.new_size - 1) if axis.new_size > 1 else real(0)
    if axis.factor is not None and axis.factor > 0:
        return real(1 / axis.factor)
    return real(axis.size) / real(axis.new_size)


def _interpolating(axis: _Axis, kind: _Filter, align_corners: bool, real: Any) -> SparseMatrix:
    step, places = float(_step(axis, align_corners, real)), np.arange(axis.new_size)
    sources = (step * places if align_corners else step * (places + 0.5) - 0.5).astype(real)
    if kind.radius == 1:
        sources = np.maximum(sources, 0)
    floors = np.minimum(np.floor(sources), axis.size - 1)[:, None]
    fractions = (sources[:, None] - floors).clip(0, 1)
    around = np.arange(1 - kind.radius, 1 + kind.radius)
    weights = kind.weight(abs(around.astype(real) - fractions))
    columns = (floors.astype(np.int64) + around).clip(0, axis.size - 1)
    return SparseMatrix.of_rows(columns, weights, axis.size)


def _averaging(axis: _Axis, kind: _Filter, align_corners: bool, real: Any) -> SparseMatrix:
    step = _step(axis, align_corners, real)
    support = kind.radius * max(step, real(1))
    centres = (step * (np.arange(axis.new_size)[:, None] + 0.5)).astype(real)
    starts = np.maximum((centres - support + 0.5).astype(np.int64), 0)
    stops = np.minimum((centres + support + 0.5).astype(np.int64), axis.size)
    columns = starts + np.arange(min(2 * math.ceil(support) + 1, axis.size))
    distances = abs(columns.astype(real) - centres + 0.5) * (1 / max(step, real(1)))
    is_inside = columns < stops
    weights = np.where(is_inside, kind.weight(distances), 0)
    totals = weights.sum(1, keepdims=True)
    weights /= np.where(totals, totals, 1)
    offsets = np.append(0, is_inside.sum(1).cumsum())
    return SparseMatrix(offsets, columns[is_inside], weights[is_inside], axis.size)


@functools.lru_cache(32)
def _matrix(axis: _Axis, kind: _Filter, align_corners: bool, real: Any) -> SparseMatrix:
    if kind.is_antialiased:
        return _averaging(axis, kind, align_corners, real)
    return _interpolating(axis, kind, align_corners, real)


def _in_fixed_point(image: Array, matrix: SparseMatrix, axis: int) -> Array:
    """As Pillow and PyTorch resize bytes: with weights of 16 bits, rounding after each axis."""
    rows = np.repeat(np.arange(len(matrix.offsets) - 1), np.diff(matrix.offsets))
    cells, cell_of = np.unique(rows * matrix.width + matrix.columns, return_inverse=True)
    weights = np.bincount(cell_of, matrix.weights)
    largest = weights.max(initial=0)
    bits = next((n for n in range(22) if int(0.5 + largest * 2 ** (n + 1)) >= 2**15), 22)
    weights = np.trunc(weights * 2**bits + np.copysign(0.5, weights)) / 2**bits
    offsets = np.searchsorted(cells, np.arange(len(matrix.offsets)) * matrix.width)
    rounded = SparseMatrix(offsets, cells % matrix.width, weights, matrix.width)
    # Double precision holds these sums exactly. One plane at a time keeps a photograph's small.
    planes = [rounded.along(x.astype(np.float64), axis - 2) for batch in image for x in batch]
    shape = [len(offsets) - 1 if n == axis else size for n, size in enumerate(image.shape)]
    return (np.reshape(planes, shape) + 0.5).clip(0, 255).astype(np.uint8)


def _axes(input: Tensor, rank: int, output_size: Any, factors: Any) -> list[_Axis]:
    """From the last."""
    shape = input._array.shape
    if len(shape) != rank + 2:
        raise RuntimeError(f"It is expected input_size equals to {rank + 2}, but got {len(shape)}")
    if (output_size is None) == (factors is None):
        raise RuntimeError("Must specify exactly one of output_size and scale_factors")
    if len(factors or output_size) != rank:
        raise RuntimeError(f"It is expected output_size or scale_factors has {rank} elements")
    factors = [None] * rank if factors is None else [float(factor) for factor in factors]
    if output_size is None:
        output_size = [int(n * factor) for n, factor in zip(shape[2:], factors, strict=True)]
    sizes = int_list((output_size,))
    if min(*shape[1:], *sizes) <= 0:
        raise RuntimeError(
            "Input and output sizes should be greater than 0, "
            f"but got input {list(shape[1:])} and output {list(sizes)}"
        )
    return [_Axis(n + 2, shape[n + 2], sizes[n], factors[n]) for n in reversed(range(rank))]


def _register_nearest(name: str, rank: int, offset: float) -> None:
    @operator(f"nn.{name}", structural=True)
    def nearest(
        input: Tensor,
        output_size: Sequence[int] | None,
        scale_factors: Sequence[float] | None = None,
    ) -> Tensor:
        if input._dtype is not dtypes.uint8:
            require_floating(name, input)
        real = np.float64 if input._dtype is dtypes.float64 else np.float32
        for axis in _axes(input, rank, output_size, scale_factors):
            sources = (np.arange(axis.new_size) + offset) * _step(axis, False, real)
            indices = np.minimum(sources.astype(np.float32).astype(np.int64), axis.size - 1)
            input = taken(input, indices, axis.axis, "UpsampleNearest")
        return input


def _register(name: str, rank: int, kind: _Filter) -> None:
    @operator(f"nn.{name}")
    def resize(
        input: Tensor,
        output_size: Sequence[int] | None,
        align_corners: bool,
        scale_factors: Sequence[float] | None = None,
    ) -> Tensor:
        is_bytes = input._dtype is dtypes.uint8 and rank == 2
        if not is_bytes:
            require_floating(name, input)
        real = np.float32 if input._dtype is dtypes.float32 else np.float64
        skips_unchanged = is_bytes or kind.is_antialiased or kind.radius == 1
        result = input
        for axis in _axes(input, rank, output_size, scale_factors):
            if axis.size == axis.new_size and skips_unchanged:
                continue
            matrix = _matrix(axis, kind, bool(align_corners), real)
            if is_bytes:
                result = wrap(_in_fixed_point(result._array, matrix, axis.axis))
            else:
                result = weighted_sums(result, matrix, axis.axis, "Upsample")
        return result.clone() if result is input else result


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _register_nearest(f"upsample_nearest{_rank}d", _rank, 0.0)
    _register_nearest(f"_upsample_nearest_exact{_rank}d", _rank, 0.5)
    _register(f"upsample_{_linear}{_rank}d", _rank, _Filter(1, _triangle))
_register("upsample_bicubic2d", 2, _Filter(2, functools.partial(_cubic, a=-0.75)))
_register("_upsample_bilinear2d_aa", 2, _Filter(1, _triangle, True))
_register("_upsample_bicubic2d_aa", 2, _Filter(2, functools.partial(_cubic, a=-0.5), True))
_register("_upsample_lanczos2d_aa", 2, _Filter(3, _lanczos, True))

"""Sampling images and volumes at given coordinates."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core import Array, Tensor, int_list, operator, record, require_floating, wrap
from .padding import constant_pad_nd
from .weighted_sums import taken

_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)
_CUBIC = -0.75

_Tap = tuple[Array, Any]
"""Whole coordinates along one axis, and their weights."""


def _confined(x: Array, size: int, padding: int, align_corners: bool) -> tuple[Array, Any]:
    """The coordinates as the padding folds them into the image, and their slope."""
    slope: Any = 1
    if padding == _REFLECTION:
        low, span = (0, size - 1) if align_corners else (-0.5, size)
        if not span:
            return np.zeros_like(x), 0
        rest = np.fmod(abs(x - low), 2 * span)
        is_flipped = rest > span
        slope = np.where(is_flipped != (x < low), -1, 1)
        x = np.where(is_flipped, 2 * span - rest, rest) + low
    if padding != _ZEROS:
        slope = slope * ((x > 0) & (x < size - 1))
        x = np.fmin(np.fmax(x, 0), size - 1)
    return x, slope


def _cubic_weights(t: Tensor) -> list[Tensor]:
    near = [((_CUBIC + 2) * x - (_CUBIC + 3)) * x * x + 1 for x in (t, 1 - t)]
    far = [((_CUBIC * x - 5 * _CUBIC) * x + 8 * _CUBIC) * x - 4 * _CUBIC for x in (t + 1, 2 - t)]
    return [far[0], *near, far[1]]


def _taps(x: Tensor, size: int, mode: int, padding: int, align_corners: bool) -> list[_Tap]:
    x = (x + 1) * ((size - 1) / 2) if align_corners else ((x + 1) * size - 1) / 2
    if mode == _BICUBIC:
        floor = np.floor(x._array)
        places = (_confined(floor + n, size, padding, align_corners)[0] for n in range(-1, 3))
        return list(zip(places, _cubic_weights(x - wrap(floor)), strict=True))
    confined, slope = _confined(x._array, size, padding, align_corners)
    if mode == _NEAREST:
        return [(np.rint(confined), None)]
    floor, factor = np.floor(confined), wrap(np.asarray(slope, confined.dtype))
    fraction = record(wrap(confined - floor), "GridSampler", (x, Tensor.mul, factor))  # type: ignore[attr-defined]
    return [(floor, 1 - fraction), (floor + 1, fraction)]


def _check(input: Tensor, grid: Tensor, mode: int, padding: int) -> None:
    shape, points = input._array.shape, grid._array.shape
    require_floating("grid_sampler", input)
    if input._dtype is not grid._dtype:
        raise RuntimeError(f"grid_sampler(): input has {input._dtype} but grid has {grid._dtype}")
    if len(shape) not in (4, 5) or len(points) != len(shape):
        raise RuntimeError("grid_sampler(): expected 4D or 5D input and grid of the same rank")
    if points[0] != shape[0] or points[-1] != len(shape) - 2 or 0 in shape[2:]:
        raise RuntimeError(f"grid_sampler(): grid {list(points)} cannot sample {list(shape)}")
    if mode not in range(3) or padding not in range(3):
        raise RuntimeError("grid_sampler(): unknown interpolation or padding mode")
    if mode == _BICUBIC and len(shape) == 5:
        raise RuntimeError("grid_sampler(): bicubic interpolation only supports 4D input")


@operator("torch.grid_sampler", "torch.grid_sampler_2d", "torch.grid_sampler_3d")
def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    _check(input, grid, interpolation_mode, padding_mode)
    batch, channels, *sizes = input._array.shape
    points, outside = grid._array.shape[1:-1], batch * math.prod(sizes)
    # One more column, of zeros, stands for everything outside.
    table = constant_pad_nd(input.transpose(0, 1).reshape(channels, outside), (0, 1))
    taps = [
        _taps(grid[..., -1 - n], size, interpolation_mode, padding_mode, align_corners)
        for n, size in enumerate(sizes)
    ]
    total: Any = None
    for corner in itertools.product(*taps):
        index, is_inside = np.arange(batch).reshape(-1, *[1] * len(points)), np.True_
        for (places, _), size in zip(corner, sizes, strict=True):
            is_inside = is_inside & (places >= 0) & (places < size)
            index = index * size + places.astype(np.int64)
        indices = np.where(is_inside, index, outside).ravel()
        term = taken(table, indices, 1, "GridSampler").reshape(channels, batch, *points)
        if interpolation_mode != _NEAREST:
            term = term * math.prod(weight for _, weight in corner)
        total = term if total is None else total + term
    result = wrap(total._array.swapaxes(0, 1).copy())
    derivatives: list[Any] = [(total, lambda grad: grad.transpose(0, 1))]
    if interpolation_mode == _NEAREST:
        shape = grid._array.shape
        derivatives.append((grid, lambda grad: grad.new_zeros(shape)))
    return record(result, "GridSampler", *derivatives)


@operator("torch.affine_grid_generator")
def affine_grid_generator(theta: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    require_floating("affine_grid_generator", theta)
    batch, _, *sizes = int_list((size,))
    rank = len(sizes)
    if rank not in (2, 3) or theta._array.shape != (batch, rank, rank + 1):
        raise RuntimeError(f"affine_grid: theta {list(theta.shape)} does not fit size {list(size)}")
    base = np.ones((*sizes, rank + 1), theta._array.dtype)
    for axis, count in enumerate(sizes):
        reach = 1 if align_corners and count > 1 else (count - 1) / (count or 1)
        line = np.linspace(-reach, reach, count)
        base[..., rank - 1 - axis] = line.reshape(-1, *[1] * (rank - 1 - axis))
    grid = wrap(base.reshape(-1, rank + 1)) @ theta.transpose(1, 2)
    return grid.reshape(batch, *sizes, rank)

"""Sums of products over strided dimensions, of which a matmul is the plainest."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._native import call

Array = NDArray[Any]
Shape = tuple[int, ...]

PRECISIONS = {np.dtype(np.float32): "float32", np.dtype(np.float64): "float64"}
"""The dtypes that the library takes, and how its entries' names end."""
# Up to so many multiplications, in all or in each matrix of a batch, NumPy is done sooner.
_SMALL_PRODUCT, _SMALL_MATRIX = 4096, 512


class Dimension(NamedTuple):
    """An extent, and each operand's stride along it in bytes."""

    extent: int
    left: int = 0
    right: int = 0
    out: int = 0
    bias: int = 0


class Contraction:
    """out[batch, row, column] = bias + the sum over the depth of left * right.

    No dimension is empty, and the bias varies along the rows or the columns but not both. With
    `disjoint`, places in the output may coincide and results are added to it; they never coincide
    between two stretches of so many rows, nor between two of so many columns.
    """

    def __init__(
        self,
        dtype: np.dtype[Any],
        *,
        batch: Iterable[Dimension],
        rows: Iterable[Dimension],
        columns: Iterable[Dimension],
        depth: Iterable[Dimension],
        disjoint: tuple[int, int] | None = None,
    ) -> None:
        self._overlaps = disjoint is not None
        self._axes = [_merged(axis) for axis in (batch, rows, columns, depth)]
        self._entry = f"contract_{PRECISIONS[dtype]}" if dtype in PRECISIONS else None
        words = [int(self._overlaps)]
        for axis, unit in zip(self._axes, (1, *(disjoint or (1, 1)), 1), strict=True):
            words += len(axis), unit
            for extent, *strides in axis:
                words += extent, *(stride // dtype.itemsize for stride in strides)
        self._words = np.array(words, np.int64)

    def __call__(self, left: Array, right: Array, out: Array, bias: Array | None = None) -> None:
        if self._entry:
            call(self._entry, left, right, out, bias, self._words)
        else:
            self._in_numpy(left, right, out, bias)

    def _in_numpy(self, left: Array, right: Array, out: Array, bias: Array | None) -> None:
        """For integers and complex numbers."""
        batch, rows, columns, depth = self._axes
        result = _matrices(left, "left", batch, rows, depth) @ _matrices(
            right, "right", batch, depth, columns
        )
        if bias is not None:
            result += _matrices(bias, "bias", batch, rows, columns)
        dimensions = [*batch, *rows, *columns]
        result = result.reshape([one.extent for one in dimensions])
        if not self._overlaps:
            _view(out, "out", dimensions)[...] = result
            return
        steps = np.ix_(*(np.arange(one.extent) * (one.out // out.itemsize) for one in dimensions))
        np.add.at(out.ravel("K"), sum(steps), result)


def _merged(axis: Iterable[Dimension]) -> list[Dimension]:
    merged: list[Dimension] = []
    for one in axis:
        if merged and merged[-1][1:] == tuple(stride * one.extent for stride in one[1:]):
            merged[-1] = one._replace(extent=merged[-1].extent * one.extent)
        elif one.extent != 1:
            merged.append(one)
    return merged or [Dimension(1)]


def _view(array: Array, operand: str, dimensions: Sequence[Dimension]) -> Array:
    strides = [getattr(one, operand) for one in dimensions]
    return np.lib.stride_tricks.as_strided(array, [one.extent for one in dimensions], strides)


def _matrices(array: Array, operand: str, *axes: Sequence[Dimension]) -> Array:
    view = _view(array, operand, [one for axis in axes for one in axis])
    return view.reshape([math.prod(one.extent for one in axis) for axis in axes])


def dense_strides(shape: Shape, itemsize: int) -> Shape:
    return tuple(math.prod(shape[at + 1 :]) * itemsize for at in range(len(shape)))


def matmul(left: Array, right: Array, bias: Array | None = None) -> Array:
    """Of matrices of one dtype, whose batches broadcast. The bias has one element a column."""
    dtype = left.dtype
    plan = None
    if left.size * right.size > _SMALL_PRODUCT * left.shape[-1] and dtype in PRECISIONS:
        step = 0 if bias is None else bias.strides[0]
        plan = _plan_matmul(dtype, left.shape, left.strides, right.shape, right.strides, step)
    if plan is None:
        out: Array = np.matmul(left, right, order="C")
        if bias is not None:
            out += bias
        return out
    shape, contraction = plan
    out = np.empty(shape, dtype)
    contraction(left, right, out, bias)
    return out


@functools.lru_cache(maxsize=512)
def _plan_matmul(
    dtype: np.dtype[Any],
    left_shape: Shape,
    left_strides: Shape,
    right_shape: Shape,
    right_strides: Shape,
    bias_stride: int,
) -> tuple[Shape, Contraction] | None:
    batch_shape = np.broadcast_shapes(left_shape[:-2], right_shape[:-2])
    shape = (*batch_shape, left_shape[-2], right_shape[-1])
    out_strides = dense_strides(shape, dtype.itemsize)

    def stride(shape: Shape, strides: Shape, at: int) -> int:
        return strides[at] if -at <= len(shape) and shape[at] != 1 else 0

    # A batch that shares one operand is more rows, or more columns, of a single product.
    batch: list[Dimension] = []
    rows: list[Dimension] = []
    columns: list[Dimension] = []
    for at in range(-len(shape), -2):
        left, right = stride(left_shape, left_strides, at), stride(right_shape, right_strides, at)
        axis = rows if not right else columns if not left else batch
        axis.append(Dimension(shape[at], left, right, out_strides[at]))
    rows.append(Dimension(shape[-2], left=left_strides[-2], out=out_strides[-2]))
    columns.append(Dimension(shape[-1], 0, right_strides[-1], out_strides[-1], bias_stride))
    depth = [Dimension(left_shape[-1], left_strides[-1], right_strides[-2])]
    if math.prod(one.extent for one in (*rows, *columns, *depth)) <= _SMALL_MATRIX:
        return None
    return shape, Contraction(dtype, batch=batch, rows=rows, columns=columns, depth=depth)

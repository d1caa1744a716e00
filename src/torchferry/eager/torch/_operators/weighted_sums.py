"""Sparse matrices applied along one axis, which resampling, padding and embeddings come down to."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._core import Array, Tensor, cast, dtypes, record, wrap
from .._native import call


class SparseMatrix(NamedTuple):
    """Row r has the entries from offsets[r] to offsets[r + 1]."""

    offsets: Array
    columns: Array
    weights: Array
    width: int

    @staticmethod
    def of_rows(columns: Array, weights: Array, width: int) -> SparseMatrix:
        """From two arrays of [rows, entries in each]."""
        offsets = np.arange(len(columns) + 1) * columns.shape[1]
        return SparseMatrix(offsets, columns.ravel(), weights.ravel(), width)

    def transposed(self) -> SparseMatrix:
        height = len(self.offsets) - 1
        rows = np.repeat(np.arange(height), np.diff(self.offsets))
        order = np.argsort(self.columns, kind="stable")
        offsets = np.zeros(self.width + 1, np.int64)
        np.cumsum(np.bincount(self.columns, minlength=self.width), out=offsets[1:])
        return SparseMatrix(offsets, rows[order], self.weights[order], height)

    def along(self, array: Array, axis: int) -> Array:
        """The product with an array of single or double precision."""
        if array.dtype.kind == "c":
            parts = np.ascontiguousarray(array)[..., None].view(array.real.dtype)
            return self.along(parts, axis).view(array.dtype)[..., 0]
        shape, height = array.shape, len(self.offsets) - 1
        if shape[axis] != self.width or not is_within(self.columns, self.width):
            raise IndexError("index out of range in self")
        result = np.empty((*shape[:axis], height, *shape[axis + 1 :]), array.dtype)
        if result.size:
            call(
                f"weighted_sums_{array.dtype}",
                np.require(array, requirements=("C", "A")),
                np.require(self.offsets, np.int64, ("C", "A")),
                np.require(self.columns, np.int64, ("C", "A")),
                np.require(self.weights, array.dtype, ("C", "A")),
                result,
                math.prod(shape[:axis]),
                self.width,
                height,
                math.prod(shape[axis + 1 :]),
            )
        return result


def is_within(indices: Array, count: int) -> bool:
    return not indices.size or bool(indices.min() >= 0 and indices.max() < count)


def weighted_sums(input: Tensor, matrix: SparseMatrix, axis: int, name: str) -> Tensor:
    if input._dtype in dtypes.HALVES:
        return cast(weighted_sums(cast(input, dtypes.float32), matrix, axis, name), input._dtype)
    result = wrap(matrix.along(input._array, axis))
    return record(
        result, name, (input, lambda grad: weighted_sums(grad, matrix.transposed(), axis, name))
    )


def taken(input: Tensor, indices: Array, axis: int, name: str) -> Tensor:
    """The slices at a vector of valid indices, which the caller never changes."""
    width = input._array.shape[axis]

    def backward(grad: Tensor) -> Tensor:
        matrix = SparseMatrix.of_rows(indices[:, None], np.ones(len(indices)), width)
        return weighted_sums(grad, matrix.transposed(), axis, name)

    return record(wrap(input._array.take(indices, axis)), name, (input, backward))

"""Matrices' diagonals and triangles."""

from __future__ import annotations

import functools
import itertools
from operator import index as as_int
from typing import Any

import numpy as np

from .._core import (
    Array,
    Tensor,
    array_as,
    as_dtype,
    check_placement,
    check_writable,
    dtypes,
    operator,
    record,
    record_jointly,
    wrap,
    wrap_dim,
)
from .views import diagonal

_MOST_CACHED_ELEMENTS = 4096


def _triangle_mask(is_lower: bool, rows: int, columns: int, offset: int) -> Array:
    offset = min(max(offset, -rows), columns)
    lower = np.tri(rows, columns, offset if is_lower else offset - 1, bool)
    return lower if is_lower else ~lower


_cached_triangle_mask = functools.lru_cache(64)(_triangle_mask)


def _triangle(name: str) -> None:
    is_lower = name == "tril"

    def triangle(input: Tensor, diagonal: int = 0) -> Tensor:
        array = input._array
        if array.ndim < 2:
            raise RuntimeError(f"{name}: input tensor must have at least 2 dimensions")
        rows, columns = array.shape[-2:]
        mask = _cached_triangle_mask if rows * columns <= _MOST_CACHED_ELEMENTS else _triangle_mask
        kept = np.zeros(array.shape, array.dtype)
        np.copyto(kept, array, where=mask(is_lower, rows, columns, as_int(diagonal)))
        return record(wrap(kept), name.title(), (input, lambda grad: public(grad, diagonal)))

    def indices(
        row: int,
        col: int,
        offset: int = 0,
        *,
        dtype: Any = None,
        device: Any = None,
        layout: Any = None,
    ) -> Tensor:
        check_placement(device, layout)
        if row < 0 or col < 0:
            raise RuntimeError(f"{name}_indices: row and col must be non-negative")
        rows = np.arange(row)
        edges = np.clip(rows + (min(max(offset, -row), col) + is_lower), 0, col)
        counts = edges if is_lower else col - edges
        skipped = counts.cumsum() - (edges if is_lower else col)
        columns = np.arange(counts.sum()) - skipped.repeat(counts)
        return wrap(np.stack([rows.repeat(counts), columns])).to(as_dtype(dtype, dtypes.int64))

    public = operator(name, inplace=True, structural=True)(triangle)
    operator(f"torch.{name}_indices")(indices)


_triangle("tril")
_triangle("triu")


@operator("diag_embed", structural=True)
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    array = input._array
    a, b = wrap_dim(dim1, array.ndim + 1), wrap_dim(dim2, array.ndim + 1)
    if a == b:
        raise RuntimeError(f"diagonal dimensions cannot be identical {dim1}, {dim2}")
    shape = list(array.shape[:-1])
    for axis in sorted((a, b)):
        shape.insert(axis, array.shape[-1] + abs(offset))
    whole = np.zeros(shape, array.dtype)
    line = whole.diagonal(offset, a, b)
    line.flags.writeable = True
    line[...] = array
    return record(wrap(whole), "DiagEmbed", (input, lambda grad: diagonal(grad, offset, a, b)))


@operator("diag", structural=True)
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    if input._array.ndim not in (1, 2):
        raise RuntimeError(f"diag(): Supports 1D or 2D tensors. Got {input.ndim}D")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@operator("diagflat", structural=True)
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    return diag_embed(input.reshape(-1), offset)


@operator("Tensor.fill_diagonal_", structural=True)
def fill_diagonal_(input: Tensor, fill_value: Any, wrap: bool = False) -> Tensor:
    shape = input._array.shape
    if len(shape) < 2 or (len(shape) > 2 and len(set(shape)) > 1):
        raise RuntimeError("fill_diagonal_ needs a matrix, or more dimensions all of equal length")
    check_writable(input, may_overlap=True)
    line = input
    while line.ndim > 1:
        line = diagonal(line)
    line.fill_(fill_value)
    if wrap and 0 < shape[1] < shape[0]:
        # The diagonal starts again after each square and one row more.
        for column in range(shape[1]):
            input[column :: shape[1] + 1, column] = fill_value
    return input


@operator("torch.block_diag", structural=True)
def block_diag(*tensors: Tensor) -> Tensor:
    if not tensors:
        return wrap(np.empty((1, 0), dtypes.default._numpy))
    if any(each._array.ndim > 2 for each in tensors):
        raise RuntimeError("torch.block_diag: Input tensors must have 2 or fewer dimensions.")
    common = functools.reduce(dtypes.promote_types, [each._dtype for each in tensors])
    shapes = [each._array.shape for each in tensors]
    heights, widths = zip(*((1, 1, *shape)[-2:] for shape in shapes), strict=True)
    rows, columns = (
        [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]
        for sizes in (heights, widths)
    )
    whole = np.zeros((sum(heights), sum(widths)), common._numpy)
    blocks = list(zip(rows, columns, strict=True))
    for block, tensor in zip(blocks, tensors, strict=True):
        whole[block] = array_as(tensor, common)

    def backward(grad: Tensor, _: Any) -> list[Tensor]:
        return [grad[block].reshape(shape) for block, shape in zip(blocks, shapes, strict=True)]

    return record_jointly(wrap(whole), "BlockDiag", tensors, backward)

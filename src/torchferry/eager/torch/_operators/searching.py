"""Finding elements: those that are not zero, in a sorted sequence, or in a set."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core import Array, Tensor, array_as, dtypes, operator, require_real, result_type, wrap
from .positions import checked_index, ranked, taken


@operator("argwhere")
def argwhere(input: Tensor) -> Tensor:
    found = ranked(input._array).nonzero()
    rows = np.empty((len(found[0]), input._array.ndim), np.int64, "F")  # as in PyTorch
    for axis in range(input._array.ndim):
        rows[:, axis] = found[axis]
    return wrap(rows)


@operator("nonzero")
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    return argwhere(wrap(ranked(input._array))).unbind(1) if as_tuple else argwhere(input)


@operator("nonzero_static")
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    if size < 0:
        raise RuntimeError("nonzero_static: 'size' must be an non-negative integer")
    rows = np.full((size, input._array.ndim), fill_value, np.int64)
    found = argwhere(input)._array[:size]
    rows[: len(found)] = found
    return wrap(rows)


def _bisected(sequences: Array, values: Array, right: bool) -> Array:
    """A binary search in every sequence at once."""
    size = sequences.shape[-1]
    low, high = np.zeros(values.shape, np.intp), np.full(values.shape, size, np.intp)
    for _ in range(size.bit_length()):
        middle = (low + high) >> 1
        probed = taken(sequences, sequences.ndim - 1, np.minimum(middle, size - 1))
        is_before = (probed > values if right else probed >= values) | (low == high)
        low, high = np.where(is_before, low, middle + 1), np.where(is_before, middle, high)
    return low


@operator("torch.searchsorted", structural=True)
def searchsorted(
    sorted_sequence: Tensor,
    input: Any = None,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
    self: Any = None,
) -> Tensor:
    input = self if input is None else input
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f"torch.searchsorted(): invalid side {side!r} with right={right}")
    right = right or side == "right"
    require_real("searchsorted", sorted_sequence, input)
    common = result_type(sorted_sequence, input)
    sequences, values = array_as(sorted_sequence, common), array_as(input, common)
    if common in dtypes.HALVES:
        sequences, values = (dtypes.converted(it, dtypes.float32) for it in (sequences, values))
    rank = sequences.ndim
    if not rank or (rank > 1 and sequences.shape[:-1] != values.shape[:-1]):
        raise RuntimeError(
            "torch.searchsorted(): boundaries tensor should be 1 dimension or the first N-1 "
            f"dimensions of it and the input must match, but we got {list(sequences.shape)} "
            f"and {list(values.shape)}"
        )
    if sorter is not None:
        if sorter._dtype is not dtypes.int64 or sorter._array.shape != sequences.shape:
            raise RuntimeError("torch.searchsorted(): sorter must be long, of the boundary's size")
        order = checked_index("searchsorted", sorter, sequences.shape[-1])
        sequences = taken(sequences, rank - 1, order)
    if rank == 1 and not np.isnan(sequences[-1:]).any():
        found = sequences.searchsorted(values, "right" if right else "left")
    else:
        found = _bisected(sequences, values, right)
    return wrap(np.asarray(found, np.int32 if out_int32 else np.int64, order="C"))


@operator("torch.bucketize", structural=True)
def bucketize(
    input: Any, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    if boundaries._array.ndim != 1:
        raise RuntimeError(f"boundaries tensor must be 1 dimension, but got dim({boundaries.ndim})")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@operator("torch.isin", structural=True)
def isin(
    elements: Any, test_elements: Any, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    for operand in (elements, test_elements):
        if result_type(operand)._category in (dtypes.BOOLEAN, dtypes.COMPLEX):
            raise RuntimeError(f"Unsupported input type for isin(): {result_type(operand)}")
    common = result_type(elements, test_elements)
    arrays = [array_as(it, common) for it in (elements, test_elements)]
    if common in dtypes.HALVES:
        arrays = [dtypes.converted(it, dtypes.float32) for it in arrays]
    return wrap(np.isin(arrays[0], arrays[1], invert=invert))

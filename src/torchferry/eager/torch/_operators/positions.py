"""Index tensors as positions in memory, for the operators that gather and scatter."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from .._core import Array, Tensor, dtypes
from .._core.strides import strided

_UNSIGNED = {4: np.uint32, 8: np.uint64}
_MOST_CACHED_LANES = 1024


def ranked(array: Array) -> Array:
    """Along a dimension, a tensor of rank 0 counts as a vector of one element."""
    return array if array.ndim else array.reshape(1)


def along(dim: int, part: object) -> tuple[Any, ...]:
    """The subscript that takes this part of one dimension."""
    return (*(slice(None),) * dim, part, ...)


def checked_index(
    name: str,
    index: Tensor,
    size: int,
    error: type[Exception] = RuntimeError,
    *,
    from_end: bool = False,
) -> Array:
    """The indices, from 0 up. Negative ones are allowed only `from_end`."""
    array = index._array
    if not array.size:
        return np.zeros(array.shape, np.intp)
    if index._dtype is not dtypes.int64 and index._dtype is not dtypes.int32:
        raise RuntimeError(f"{name}(): Expected dtype int32/int64 for index")
    # Read as unsigned, a negative index is too large, so one pass checks both ends.
    if np.maximum.reduce(array.view(_UNSIGNED[array.itemsize]), None) >= size:
        outside = array[(array < (-size if from_end else 0)) | (array >= size)]
        if outside.size:
            raise error(
                f"{name}(): index {outside[0]} is out of bounds for a dimension with size {size}"
            )
        array = np.where(array < 0, array + size, array)
    return array.astype(np.intp, copy=False)


def _lane_starts(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> Array:
    starts = np.zeros((), np.intp)
    for size, step in zip(shape, strides, strict=True):
        starts = starts[..., None] + np.arange(size) * (step // itemsize)
    return starts


_cached_lane_starts = functools.lru_cache(256)(_lane_starts)


def located(array: Array, dim: int, index: Array) -> tuple[Array, Array]:
    """The memory that the array spans as a vector, and where in that the indexed elements lie.

    `index` has the array's rank, and holds valid indices along `dim`. NumPy is several times
    quicker with one subscript than with one for each dimension.
    """
    if array.ndim == 1:
        return array, index
    if not index.size:
        return np.empty(0, array.dtype), index
    strides, itemsize, shape = array.strides, array.itemsize, index.shape
    if array.flags.c_contiguous:
        memory = array.reshape(-1)
    else:
        last = sum((size - 1) * step for size, step in zip(array.shape, strides, strict=True))
        memory = strided(array, (last // itemsize + 1,), (itemsize,))
    is_small = index.size <= _MOST_CACHED_LANES * shape[dim]
    lanes = (*shape[:dim], 1, *shape[dim + 1 :])
    starts = (_cached_lane_starts if is_small else _lane_starts)(lanes, strides, itemsize)
    steps = index if strides[dim] == itemsize else index * (strides[dim] // itemsize)
    return memory, np.add(steps, starts, order="C")


def taken(array: Array, dim: int, index: Array) -> Array:
    memory, places = located(array, dim, index)
    return memory.take(places) if memory.flags.c_contiguous else memory[places]


def check_index_shape(name: str, index: Array, array: Array, except_dim: int | None) -> None:
    if index.ndim != array.ndim:
        raise RuntimeError(
            f"{name}(): Index tensor must have the same number of dimensions as the other tensors"
        )
    for at, size in enumerate(array.shape):
        if index.shape[at] > size and at != except_dim:
            raise RuntimeError(
                f"{name}(): Size does not match at dimension {at}: expected index "
                f"{list(index.shape)} to be no larger than {list(array.shape)}"
            )

"""Copies with the elements reversed, rolled or repeated."""

from __future__ import annotations

from collections.abc import Sequence
from operator import index as as_int
from typing import Any

import numpy as np

from .._core import Tensor, dtypes, int_list, operator, record, wrap, wrap_dim, wrap_dims
from .._core.placement import contiguous_format
from .._core.strides import kept_order
from .gathering import index_select
from .indexing import narrowed
from .positions import along

_FORWARDS, _BACKWARDS = slice(None), slice(None, None, -1)


@operator("flip", structural=True)
def flip(input: Tensor, *listed: Any, dims: Any = None) -> Tensor:
    array, dims = input._array, int_list(listed, dims)
    axes = wrap_dims(dims, array.ndim) if dims else ()
    key = [_BACKWARDS if axis in axes else _FORWARDS for axis in range(array.ndim)]
    flipped = array[(*key, ...)].copy(kept_order(array))
    return record(wrap(flipped), "Flip", (input, lambda grad: flip(grad, axes)))


@operator("Tensor.repeat", structural=True)
def repeat(input: Tensor, *sizes: Any, repeats: Any = None) -> Tensor:
    array, counts = input._array, int_list(sizes, repeats)
    if len(counts) < array.ndim:
        raise RuntimeError(
            "Number of dimensions of repeat dims can not be smaller than number of dimensions "
            "of tensor"
        )
    if min(counts, default=0) < 0:
        raise RuntimeError(f"Trying to create tensor with negative dimension: {list(counts)}")
    shape = array.shape
    pairs = list(zip(counts, (1,) * (len(counts) - array.ndim) + shape, strict=True))
    blocks = [size for pair in pairs for size in pair]
    block = [size for _, own in pairs for size in (1, own)]
    whole = np.empty(blocks, array.dtype)
    whole[...] = array.reshape(block)

    def backward(grad: Tensor) -> Tensor:
        return grad.reshape(blocks).sum_to_size(block).reshape(shape)

    result = wrap(whole.reshape([count * size for count, size in pairs]))
    return record(result, "Repeat", (input, backward))


@operator("tile", structural=True)
def tile(input: Tensor, *sizes: Any, dims: Any = None) -> Tensor:
    counts = int_list(sizes, dims)
    return repeat(input, (1,) * (input._array.ndim - len(counts)) + counts)


@operator("fliplr", structural=True)
def fliplr(input: Tensor) -> Tensor:
    if input._array.ndim < 2:
        raise RuntimeError("Input must be >= 2-d.")
    return flip(input, 1)


@operator("flipud", structural=True)
def flipud(input: Tensor) -> Tensor:
    if not input._array.ndim:
        raise RuntimeError("Input must be >= 1-d.")
    return flip(input, 0)


@operator("rot90", structural=True)
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    rank = input._array.ndim
    if len(dims) != 2 or not all(-rank <= dim < rank for dim in dims):
        raise RuntimeError(f"expected 2 rotation dims of a {rank}-d tensor, but got {list(dims)}")
    a, b = wrap_dims(dims, rank)
    if k % 2:
        return flip(input, b if k % 4 == 1 else a).transpose(a, b)
    return flip(input, a, b) if k % 4 else input.clone(memory_format=contiguous_format)


@operator("roll", structural=True)
def roll(input: Tensor, shifts: Any, dims: Any = None) -> Tensor:
    steps, axes = int_list((shifts,)), () if dims is None else int_list((dims,))
    if not steps or len(steps) != (len(axes) or 1):
        raise RuntimeError(f"shifts and dimensions must align. shifts: {steps}, dims: {axes}")
    array = input._array if axes else input._array.reshape(-1)
    for step, dim in zip(steps, axes or (0,), strict=True):
        size = array.shape[wrap_dim(dim, array.ndim)] if array.size else 1
        cut = size - step % size
        halves = [along(dim % array.ndim, it) for it in (slice(cut, None), slice(cut))]
        rolled = np.empty(array.shape, array.dtype)
        array = np.concatenate([array[it] for it in halves], dim, rolled) if array.size else rolled
    result = wrap(array.reshape(input._array.shape))
    return record(result, "Roll", (input, lambda grad: roll(grad, [-n for n in steps], axes)))


@operator("repeat_interleave", structural=True)
def repeat_interleave(
    input: Any = None, repeats: Any = None, dim: int | None = None, *, output_size: Any = None
) -> Tensor:
    if repeats is None or input is None:
        repeats = input if repeats is None else repeats
        if repeats._array.ndim != 1:
            raise RuntimeError("repeat_interleave only accept 1D vector as repeat")
        input = wrap(np.arange(len(repeats), dtype=repeats._array.dtype))
    if dim is None:
        input, dim = input.reshape(-1), 0
    size = input.size(dim)
    if not isinstance(repeats, Tensor):
        repeats = wrap(np.int64(as_int(repeats)))
    counts = repeats._array
    if repeats._dtype not in (dtypes.int64, dtypes.int32):
        raise NotImplementedError(f"repeat_interleave with repeats of type {repeats._dtype}")
    if counts.shape not in ((), (1,), (size,)):
        raise RuntimeError(f"repeats must have one element or {size}, but has shape {counts.shape}")
    if (counts < 0).any():
        raise RuntimeError("repeats can not be negative")
    index = np.arange(size, dtype=np.int64).repeat(narrowed(counts))
    if output_size is not None and output_size != len(index):
        raise RuntimeError(f"repeat_interleave: output_size is {output_size}, not {len(index)}")
    return index_select(input, dim, wrap(index))

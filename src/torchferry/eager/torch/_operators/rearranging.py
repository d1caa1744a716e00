"""Copies with the elements reversed, rolled or repeated."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core import Tensor, int_list, operator, record, wrap, wrap_dims
from .._core.strides import kept_order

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

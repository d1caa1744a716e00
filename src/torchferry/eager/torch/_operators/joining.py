"""Concatenation and stacking."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core import (
    BadValue,
    Tensor,
    array_as,
    dtypes,
    operator,
    record_jointly,
    wrap,
    wrap_dim,
)
from .._core.placement import channels_last
from .._core.strides import empty_in_order


def _arrays(name: str, tensors: Sequence[Tensor]) -> list[Any]:
    """In their common type."""
    if not isinstance(tensors, (list, tuple)):
        raise TypeError(f"{name}(): argument 'tensors' must be tuple of Tensors")
    if not tensors:
        raise (BadValue if name == "cat" else RuntimeError)(
            f"torch.{name}(): expected a non-empty list of Tensors"
        )
    common = functools.reduce(dtypes.promote_types, {each._dtype for each in tensors})
    return [array_as(each, common) for each in tensors]


def _is_channels_last(tensor: Tensor) -> bool:
    if tensor._array.ndim != 4 or tensor._array.flags.c_contiguous:
        return False
    return tensor.is_contiguous(memory_format=channels_last)


@operator("torch.cat", "torch.concat", "torch.concatenate", structural=True)
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    arrays = _arrays("cat", tensors)
    # An empty vector may stand beside tensors of any rank.
    kept = [array for array in arrays if array.shape != (0,)]
    if any(not array.ndim for array in kept):
        raise RuntimeError("zero-dimensional tensor cannot be concatenated")
    dim = wrap_dim(dim, kept[0].ndim) if kept else 0
    kept = kept or arrays
    if any(array.ndim != kept[0].ndim for array in kept):
        raise RuntimeError("Tensors must have same number of dimensions")
    sizes = [0 if array.shape == (0,) else array.shape[dim] for array in arrays]
    skipped = [array.shape == (0,) for array in arrays]
    shape = list(kept[0].shape)
    shape[dim] = sum(sizes)
    if all(map(_is_channels_last, tensors)):
        out = empty_in_order(shape, (0, 2, 3, 1), kept[0].dtype)
    else:
        out = np.empty(shape, kept[0].dtype)
    try:
        np.concatenate(kept, dim, out)
    except ValueError:
        shapes = [list(array.shape) for array in kept]
        raise RuntimeError(
            f"Sizes of tensors must match except in dimension {dim}. Got {shapes}"
        ) from None

    def backward(grad: Tensor, needs: list[bool]) -> list[Tensor | None]:
        starts = itertools.accumulate(sizes, initial=0)
        return [
            None if not need else grad.new_zeros(0) if skip else grad.narrow(dim, start, size)
            for need, skip, start, size in zip(needs, skipped, starts, sizes, strict=False)
        ]

    return record_jointly(wrap(out), "Cat", tensors, backward)


@operator("torch.stack", structural=True)
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    arrays = _arrays("stack", tensors)
    shape = arrays[0].shape
    dim = wrap_dim(dim, len(shape) + 1)
    out = np.empty((*shape[:dim], len(arrays), *shape[dim:]), arrays[0].dtype)
    before: tuple[Any, ...] = (slice(None),) * dim
    for at, array in enumerate(arrays):
        if array.shape != shape:
            raise RuntimeError(
                f"stack expects each tensor to be equal size, but got {list(shape)} at entry 0 "
                f"and {list(array.shape)} at entry {at}"
            )
        out[(*before, at)] = array
    return record_jointly(wrap(out), "Stack", tensors, lambda grad, _: grad.unbind(dim))

"""The two layouts in which norms and pools take images: channels first, and channels last."""

from __future__ import annotations

import numpy as np

from .._core import Array


def is_channels_last(array: Array) -> bool:
    """Whether a batch of images or volumes is nearer to that layout, as a slice of one is."""
    if array.ndim not in (4, 5) or array.flags.c_contiguous:
        return False
    order = 0, *range(2, array.ndim), 1
    steps = [array.strides[axis] for axis in order if array.shape[axis] > 1]
    return (
        0 not in steps
        and steps == sorted(steps, reverse=True)
        and array.shape[1] > 1
        and (array.size > array.shape[0] * array.shape[1])
    )


def dense(array: Array, channels_last: bool) -> Array:
    """The array or a copy, with no gaps in that layout."""
    if not channels_last:
        return np.ascontiguousarray(array)
    return _channels_second(np.ascontiguousarray(array.transpose(0, *range(2, array.ndim), 1)))


def empty(shape: tuple[int, ...], dtype: np.dtype[np.generic], channels_last: bool) -> Array:
    if not channels_last:
        return np.empty(shape, dtype)
    return _channels_second(np.empty((shape[0], *shape[2:], shape[1]), dtype))


def _channels_second(array: Array) -> Array:
    return array.transpose(0, -1, *range(1, array.ndim - 1))

"""Where the windows of a pool lie, as the table that native/pooling.c reads."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._core import Array

Sizes = tuple[int, ...]
_WHOLE = np.array([[0, 1, 1]], np.int64)


class Windows(NamedTuple):
    inputs: Sizes
    outputs: Sizes
    table: Array
    volume_spans: int = 0
    """How many spans each volume has to itself. Zero if all share them."""


def _windows(inputs: Sizes, axes: Sequence[Array], dilation: Sizes = ()) -> Windows:
    """Each axis has a row of start, count and divisor for each output, perhaps for each volume."""
    outputs, volumes = tuple(axis.shape[-2] for axis in axes), axes[0].shape[:-2]
    missing = [np.broadcast_to(_WHOLE, (*volumes, 1, 3))] * (3 - len(axes))
    spans = np.concatenate([*missing, *axes], -2)
    geometry = [(1, 1, 1, *sizes)[-3:] for sizes in (inputs, outputs, dilation)]
    table = np.concatenate([np.array(geometry, np.int64).ravel(), spans.ravel()], dtype=np.int64)
    return Windows(inputs, outputs, table, spans.shape[-2] if volumes else 0)


def _regular_size(size: int, kernel: int, stride: int, pad: int, step: int, ceil: bool) -> int:
    count = (size + 2 * pad - step * (kernel - 1) - 1 + (stride - 1) * ceil) // stride + 1
    # The last window must start inside the input or its left padding.
    return count - (ceil and (count - 1) * stride >= size + pad)


@functools.lru_cache(64)
def regular(
    inputs: Sizes,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Windows:
    for name, values in ("kernel size", kernel), ("stride", stride), ("dilation", dilation):
        if min(values) <= 0:
            raise RuntimeError(f"{name} should be greater than zero, but got {list(values)}")
    if max(*kernel, *stride, *dilation) >= 2**31:
        raise RuntimeError("integer out of range")
    if not all(0 <= pad <= size // 2 for pad, size in zip(padding, kernel, strict=True)):
        raise RuntimeError(
            "pad should be non-negative and at most half of the kernel size, but got "
            f"pad={list(padding)} and kernel_size={list(kernel)}"
        )
    rows = list(zip(inputs, kernel, stride, padding, dilation, strict=True))
    outputs = [_regular_size(*row, ceil_mode) for row in rows]
    if min(outputs) < 1:
        raise RuntimeError(
            f"Given input size: {list(inputs)}. Calculated output size: {outputs}. "
            "Output size is too small"
        )
    axes: list[Array] = []
    for (size, length, hop, pad, step), count in zip(rows, outputs, strict=True):
        padded_start = np.arange(count, dtype=np.int64) * hop - pad
        stop = np.minimum(padded_start + (length - 1) * step + 1, size + pad)
        start = np.where(padded_start < 0, padded_start % step, padded_start)
        taken = np.maximum(-((start - np.minimum(stop, size)) // step), 0)
        divisors = stop - padded_start if counts_padding else taken
        if divisor is not None:
            divisors = np.full(count, 1 if axes else divisor, np.int64)
        axes.append(np.stack([start, taken, divisors], -1))
    return _windows(inputs, axes, dilation)


@functools.lru_cache(64)
def adaptive(inputs: Sizes, outputs: Sizes) -> Windows:
    axes = []
    for size, count in zip(inputs, outputs, strict=True):
        edges = np.arange(count + 1, dtype=np.int64) * size
        start, stop = edges[:-1] // max(count, 1), -(-edges[1:] // max(count, 1))
        axes.append(np.stack([start, stop - start, stop - start], -1))
    return _windows(inputs, axes)


def fractional(inputs: Sizes, kernel: Sizes, outputs: Sizes, samples: Array) -> Windows:
    """`samples` has a number from 0 to 1 for each volume and axis."""
    axes = []
    for size, length, count, sample in zip(inputs, kernel, outputs, samples.T, strict=True):
        last, kind = size - length, samples.dtype.type
        rate, offset = kind(last) / kind(max(count - 1, 1)), sample[:, None]
        places = (np.arange(count, dtype=kind) + offset) * rate
        start = places.astype(np.int64) - (offset * rate).astype(np.int64)
        start[:, -1:] = last
        if not (np.isfinite(sample).all() and ((start >= 0) & (start <= last)).all()):
            raise RuntimeError("fractional_max_pool: a random sample puts a window out of bounds")
        axes.append(np.stack(np.broadcast_arrays(start, length, length), -1))
    return _windows(inputs, axes)

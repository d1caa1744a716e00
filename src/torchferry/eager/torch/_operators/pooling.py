"""Max and average pooling in one to three dimensions: regular, adaptive and fractional."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from .._core import (
    Array,
    Tensor,
    dtypes,
    int_list,
    is_tracking,
    operator,
    record,
    require_floating,
    wrap,
)
from .._native import call
from . import _windows
from ._layouts import dense, empty, is_channels_last
from ._windows import Sizes, Windows

Ints = int | Sequence[int]
Pair = tuple[Tensor, Tensor]
_AVERAGE, _MAXIMUM, _BACKWARD = range(3)


def _sizes(name: str, given: Any, rank: int) -> Sizes:
    sizes = int_list((given,))
    if len(sizes) not in (1, rank):
        raise RuntimeError(f"{name} must either be a single int, or a tuple of {rank} ints")
    return sizes * (rank // len(sizes))


def _extent(name: str, input: Tensor, rank: int, may_lack_channels: bool = False) -> Sizes:
    """The sizes of the pooled axes."""
    shape = input._array.shape
    checked = shape[-rank:] if may_lack_channels else shape[-rank - 1 :]
    if len(shape) not in (rank + 1, rank + 2) or 0 in checked:
        raise RuntimeError(
            f"{name}{rank}d: Expected {rank + 1}D or {rank + 2}D (batch mode) tensor with optional "
            f"0 dim batch size for input, but got: {list(shape)}"
        )
    return shape[-rank:]


def _is_last(array: Array, windows: Windows) -> bool:
    is_batch = array.ndim == len(windows.inputs) + 2
    return is_batch and not windows.volume_spans and is_channels_last(array)


def _run(kind: int, big: Array, small: Array, indices: Any, windows: Windows, last: bool) -> None:
    volumes = prod(big.shape[: -len(windows.inputs)])
    channels = big.shape[1] if last else 1
    arrays = big, small, indices, windows.table
    name = f"pool_{dtypes.BY_NUMPY[big.dtype]._name}"
    call(name, kind, *arrays, windows.volume_spans, volumes // channels, channels)


def _pooled(kind: int, array: Array, windows: Windows, keeps_indices: bool) -> tuple[Array, Any]:
    last = _is_last(array, windows)
    shape = array.shape[: -len(windows.inputs)] + windows.outputs
    out = empty(shape, array.dtype, last)
    indices = empty(shape, np.dtype(np.int64), last) if keeps_indices else None
    if out.size:
        _run(kind, dense(array, last), out, indices, windows, last)
    return out, indices


def _spread(grad: Tensor, indices: Tensor | None, windows: Windows, last: bool) -> Tensor:
    """The input's gradient. It is linear, and its own derivative pools again."""
    array = grad._array
    out = empty(array.shape[: -len(windows.inputs)] + windows.inputs, array.dtype, last)
    if array.size:
        places = None if indices is None else dense(indices._array, last)
        _run(_BACKWARD, out, dense(array, last), places, windows, last)
    else:
        out[...] = 0
    if indices is None:
        return record(wrap(out), "AvgPoolBackward", (grad, _average, windows))
    rank = len(windows.inputs)
    return record(wrap(out), "MaxPoolBackward", (grad, _picked, indices, rank))


def _picked(input: Tensor, indices: Tensor, rank: int) -> Tensor:
    return input.flatten(-rank).gather(-1, indices.flatten(-rank)).view(indices.shape)


def _average(input: Tensor, windows: Windows) -> Tensor:
    result = wrap(_pooled(_AVERAGE, input._array, windows, False)[0])
    last = _is_last(input._array, windows)
    return record(result, f"AvgPool{len(windows.inputs)}D", (input, _spread, None, windows, last))


def _maximum(input: Tensor, windows: Windows, keeps_indices: bool = True) -> tuple[Tensor, Any]:
    if input._array.dtype.kind in "iu":
        return _integer_maximum(input._array, windows)
    require_floating("max_pool", input)
    out, found = _pooled(_MAXIMUM, input._array, windows, keeps_indices or is_tracking(input))
    if found is None:
        return wrap(out), None
    indices, last = wrap(found), _is_last(input._array, windows)
    label = f"MaxPool{len(windows.inputs)}DWithIndices"
    return record(wrap(out), label, (input, _spread, indices, windows, last)), indices


def _integer_maximum(array: Array, windows: Windows) -> Pair:
    """Pools floats in the same order: the integers, or their ranks if they are too long."""
    values = None
    if array.itemsize == 8:
        values, ranks = np.unique(array, return_inverse=True)
        keys = np.empty_like(array, np.float64)
        keys[...] = ranks.reshape(array.shape)
    else:
        keys = array.astype(np.float64)
    best, indices = _pooled(_MAXIMUM, keys, windows, True)
    out, is_found = np.full_like(best, np.iinfo(array.dtype).min, array.dtype), best > -np.inf
    out[is_found] = best[is_found] if values is None else values[best[is_found].astype(np.intp)]
    return wrap(out), wrap(indices)


def _regular(
    name: str,
    input: Tensor,
    rank: int,
    kernel: Ints,
    stride: Any,
    pad: Ints,
    step: Ints,
    *rest: Any,
) -> Windows:
    kernel = _sizes("kernel_size", kernel, rank)
    is_unset = stride is None or (isinstance(stride, (list, tuple)) and not stride)
    stride = kernel if is_unset else _sizes("stride", stride, rank)
    pad, step = _sizes("padding", pad, rank), _sizes("dilation", step, rank)
    return _windows.regular(_extent(name, input, rank), kernel, stride, pad, step, *rest)


def _adaptive(name: str, input: Tensor, rank: int, output_size: Ints) -> Windows:
    outputs = int_list((output_size,)) * (1 if isinstance(output_size, (list, tuple)) else rank)
    if len(outputs) != rank or min(outputs) < 0:
        raise RuntimeError(f"{name}{rank}d: output_size must be {rank} sizes, not {output_size}")
    require_floating(name, input)
    extent = _extent(name, input, rank, may_lack_channels=name == "adaptive_avg_pool")
    return _windows.adaptive(extent, outputs)


def _define(rank: int) -> None:
    space = "torch" if rank == 1 else "nn"

    def max_pool_with_indices(
        input: Tensor,
        kernel_size: Ints,
        stride: Ints = (),
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
    ) -> Pair:
        given = kernel_size, stride, padding, dilation, bool(ceil_mode)
        return _maximum(input, _regular("max_pool", input, rank, *given))

    def max_pool(
        input: Tensor,
        kernel_size: Ints,
        stride: Ints = (),
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
    ) -> Tensor:
        given = kernel_size, stride, padding, dilation, bool(ceil_mode)
        return _maximum(input, _regular("max_pool", input, rank, *given), False)[0]

    def avg_pool(
        input: Tensor,
        kernel_size: Ints,
        stride: Ints = (),
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        if divisor_override == 0:
            raise RuntimeError("divisor must be not zero")
        counting = bool(ceil_mode), bool(count_include_pad), divisor_override
        windows = _regular("avg_pool", input, rank, kernel_size, stride, padding, 1, *counting)
        if rank == 3 and min(np.subtract(windows.inputs, _sizes("kernel", kernel_size, 3))) < 0:
            raise RuntimeError(f"input image {windows.inputs} smaller than kernel {kernel_size}")
        if input._dtype is dtypes.int64:
            return _integer_average(input, windows)
        require_floating("avg_pool", input)
        return _average(input, windows)

    def adaptive_avg_pool(input: Tensor, output_size: Ints) -> Tensor:
        windows = _adaptive("adaptive_avg_pool", input, rank, output_size)
        if prod(windows.outputs) == 1 and input._array.flags.c_contiguous:
            return input.mean(tuple(range(-rank, 0)), True)
        return _average(input, windows)

    def adaptive_max_pool(input: Tensor, output_size: Ints) -> Pair:
        return _maximum(input, _adaptive("adaptive_max_pool", input, rank, output_size))

    operator(f"torch.max_pool{rank}d")(max_pool)
    for function in max_pool_with_indices, avg_pool, adaptive_avg_pool, adaptive_max_pool:
        name = function.__name__.replace("pool", f"pool{rank}d")
        operator(f"{space}.{name}")(function)


for _rank in 1, 2, 3:
    _define(_rank)


def _integer_average(input: Tensor, windows: Windows) -> Tensor:
    """Rounded towards zero. Sums and divisors come from running totals along each axis."""
    rank, sums, divisors = len(windows.inputs), input._array, np.ones((), np.int64)
    spans = windows.table[9:].reshape(-1, 3)[3 - rank :]
    for axis, own in enumerate(np.split(spans, np.cumsum(windows.outputs)[:-1]), -rank):
        totals = np.insert(sums.cumsum(axis), 0, 0, axis)
        sums = totals.take(own[:, 0] + own[:, 1], axis) - totals.take(own[:, 0], axis)
        divisors = np.multiply.outer(divisors, own[:, 2])
    return wrap((sums - np.fmod(sums, divisors)) // divisors)


def _fractional(input: Tensor, rank: int, kernel: Ints, outputs: Ints, samples: Tensor) -> Pair:
    name = f"fractional_max_pool{rank}d"
    require_floating(name, input)
    extent = _extent("fractional_max_pool", input, rank)
    kernel, outputs = _sizes("kernel_size", kernel, rank), _sizes("output_size", outputs, rank)
    room = min(np.subtract(extent, kernel) - outputs) + (rank == 2)
    if min(kernel) < 1 or min(outputs) < 0 or room < 0:
        raise RuntimeError(f"{name}: a pool of {kernel} to {outputs} does not fit input {extent}")
    batch, channels = (1, *input.shape[:-rank])[-2:]
    if samples._dtype is not input._dtype:
        raise RuntimeError("Expect _random_samples to have the same dtype as input")
    if samples.shape[1:] != (channels, rank) or len(samples) < batch:
        raise RuntimeError(f"Expect _random_samples to have size {[batch, channels, rank]}")
    drawn = samples._array[:batch].reshape(-1, rank)
    # In two dimensions, PyTorch has the width's sample first.
    windows = _windows.fractional(extent, kernel, outputs, drawn[:, ::-1] if rank == 2 else drawn)
    return _maximum(input, windows)


@operator("nn.fractional_max_pool2d")
def fractional_max_pool2d(
    input: Tensor, kernel_size: Ints, output_size: Ints, random_samples: Tensor
) -> Pair:
    return _fractional(input, 2, kernel_size, output_size, random_samples)


@operator("nn.fractional_max_pool3d")
def fractional_max_pool3d(
    input: Tensor, kernel_size: Ints, output_size: Ints, random_samples: Tensor
) -> Pair:
    return _fractional(input, 3, kernel_size, output_size, random_samples)


def _unpooled(input: Tensor, indices: Tensor, rank: int, output_size: Sequence[int]) -> Tensor:
    require_floating("max_unpool", input)
    _extent("max_unpool", input, rank)
    sizes, places = int_list((output_size,)), indices._array
    if indices._dtype is not dtypes.int64:
        raise RuntimeError(f"elements in indices should be type int64 but got: {indices._dtype}")
    if len(sizes) != rank or min(sizes) < 0:
        raise RuntimeError(f"There should be exactly {rank} sizes in output_size, not {sizes}")
    if indices.shape != input.shape:
        raise RuntimeError(
            f"Expected shape of indices to be: {list(input.shape)} but got: {list(indices.shape)}"
        )
    invalid = places[(places < 0) | (places >= prod(sizes))]
    if invalid.size:
        raise RuntimeError(f"Found an invalid max index: {invalid[0]} (output size is {sizes})")
    leading, count = input.shape[:-rank], prod(input.shape[-rank:])
    out = np.zeros((*leading, prod(sizes)), input._array.dtype)
    flat = places.reshape(*leading, count), input._array.reshape(*leading, count)
    np.put_along_axis(out, *flat, -1)
    is_last = len(leading) == 2 and rank == 2 and is_channels_last(input._array)
    result = wrap(dense(out.reshape(*leading, *sizes), is_last))
    return record(result, f"MaxUnpool{rank}D", (input, _picked, indices, rank))


@operator("nn.max_unpool2d")
def max_unpool2d(input: Tensor, indices: Tensor, output_size: Sequence[int]) -> Tensor:
    return _unpooled(input, indices, 2, output_size)


@operator("nn.max_unpool3d")
def max_unpool3d(
    input: Tensor, indices: Tensor, output_size: Sequence[int], stride: Ints, padding: Ints
) -> Tensor:
    if min(_sizes("stride", stride, 3)) <= 0:
        raise RuntimeError(f"strides should be greater than zero, but got stride: {stride}")
    _sizes("padding", padding, 3)
    return _unpooled(input, indices, 3, output_size)

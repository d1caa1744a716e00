"""Sums and means, which autograd itself needs to undo broadcasting."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._core import (
    Array,
    Dims,
    Tensor,
    as_dtype,
    broadcast,
    cast,
    dtypes,
    int_list,
    operator,
    record,
    wrap,
    wrap_dims,
)
from ._bulk import LONG, summed_natively

_MOST_NAIVE_TERMS = 256
_reduce: Any = np.add.reduce


def summed(array: Array, axes: tuple[int, ...], keepdim: bool = False) -> Array:
    """In the array's own type, and accurate however many terms there are."""
    if array.size >= LONG and (found := summed_natively(array, axes, keepdim)) is not None:
        return found
    kind = array.dtype
    if array.size > _MOST_NAIVE_TERMS and kind.char in "fF":
        # NumPy adds in pairs only along a contiguous run, and otherwise one term after another.
        outer = list(axes)
        if array.flags.c_contiguous:
            for axis in reversed(range(array.ndim)):
                if axis not in outer:
                    break
                outer.remove(axis)
        if math.prod(array.shape[axis] for axis in outer) > _MOST_NAIVE_TERMS:
            wide = np.promote_types(kind, np.float64)
            return _reduce(array, axes, wide, None, keepdim).astype(kind, order="C")
    total = _reduce(array, axes, kind, None, keepdim)
    return total if array.flags.c_contiguous else np.asarray(total, order="C")


def spread(grad: Tensor, shape: tuple[int, ...], axes: tuple[int, ...]) -> Tensor:
    """A reduction's gradient, expanded to its input's shape."""
    array, own = grad._array, grad._array.shape
    if 0 < array.ndim < len(shape):
        array = array.reshape([1 if axis in axes else size for axis, size in enumerate(shape)])
    # It shares the gradient's memory, and so its version.
    result = wrap(broadcast(array, shape))
    result._counter = grad._counter
    return record(result, "Expand", (grad, lambda it: sum_(it, axes or None).reshape(own)))


@operator("sum")
def sum_(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    if dtype is not None:
        input = cast(input, as_dtype(dtype))
    elif input._dtype._category < dtypes.FLOATING:
        input = cast(input, dtypes.int64)
    shape = input._array.shape
    axes = wrap_dims(dim, len(shape))
    result = wrap(summed(input._array, axes, keepdim))
    name = "Sum" if dim is None else "SumBackward1"
    return record(result, name, (input, lambda grad: spread(grad, shape, axes)))


@operator("mean")
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    if dtype is not None:
        input = cast(input, as_dtype(dtype))
    if input._dtype._category < dtypes.FLOATING:
        raise RuntimeError(
            "mean(): could not infer output dtype. Input dtype must be either a floating point or "
            f"complex dtype. Got: {dtypes.SCALAR_NAMES[input._dtype]}"
        )
    shape = input._array.shape
    axes = wrap_dims(dim, len(shape))
    count = math.prod([shape[axis] for axis in axes])
    result = wrap(summed(input._array, axes, keepdim) / count)
    name = "Mean" if dim is None else "MeanBackward1"
    return record(result, name, (input, lambda grad: spread(grad / count, shape, axes)))


@operator("Tensor.sum_to_size")
def sum_to_size(input: Tensor, *sizes: Any, size: Any = None) -> Tensor:
    target, shape = int_list(sizes, size), input._array.shape
    if target == shape:
        return input if shape else sum_(input)
    added = len(shape) - len(target)
    axes = [*range(added)]
    for at, wanted in enumerate(target, added):
        if at < 0 or (wanted != shape[at] and wanted != 1):
            raise RuntimeError(f"size {list(target)} is not expandable to size {list(shape)}.")
        if wanted != shape[at]:
            axes.append(at)
    if input._dtype._category < dtypes.FLOATING:
        input = cast(input, dtypes.int64)
    result = wrap(summed(input._array, tuple(axes), True).reshape(target))
    return record(result, "SumBackward1", (input, lambda grad: grad.expand(shape)))

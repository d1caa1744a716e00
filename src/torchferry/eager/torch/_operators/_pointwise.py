"""Runs the native library's functions of elements, on float32 or float64 arrays."""

from __future__ import annotations

import functools

import numpy as np

from .._core import Array
from .._native import call

_ENTRIES = {np.dtype(name): f"pointwise_{name}" for name in ("float32", "float64")}


@functools.cache
def _number(name: str) -> int:
    number = call("pointwise_number_float32", np.frombuffer(f"{name}\0".encode(), np.uint8))
    assert number >= 0, name
    return number


def is_dense(array: Array) -> bool:
    """Whether its elements fill a span of memory, in any order of axes."""
    if array.flags.forc:
        return True
    return array.transpose(sorted(range(array.ndim), key=array.strides.__getitem__)).flags.forc


def _laid_out_like(model: Array, array: Array) -> Array:
    if array.shape == model.shape and (
        array.strides == model.strides or (array.flags.c_contiguous and model.flags.c_contiguous)
    ):
        return array
    copy = np.empty_like(model)
    copy[...] = array
    return copy


def pointwise(
    name: str,
    x: Array,
    y: Array | None = None,
    z: Array | None = None,
    p: float = 0.0,
    q: float = 0.0,
    r: float = 0.0,
    out: Array | None = None,
) -> Array:
    """The result is laid out as x. `out` may be an operand, but overlaps none in part."""
    is_direct = out is not None and out.flags.writeable and is_dense(out)
    if out is not None and is_direct:
        result = out
    else:
        result = np.empty(x.shape, x.dtype) if 0 in x.strides else np.empty_like(x)
    if x is not result:
        x = _laid_out_like(result, x)
    if y is not None:
        y = _laid_out_like(result, y)
    if z is not None:
        z = _laid_out_like(result, z)
    call(_ENTRIES[x.dtype], _number(name), x.size, result, x, y, z, p, q, r)
    if out is None or is_direct:
        return result
    out[...] = result
    return out

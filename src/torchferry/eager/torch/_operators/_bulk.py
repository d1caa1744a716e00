"""The arithmetic in which the native library beats NumPy, by its threads or with no temporaries."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core import Array, Tensor, check_writable, dtypes, is_tracking, wrap
from .._native import call
from ._pointwise import is_dense, pointwise

LARGE = 1 << 16
"""From about this many elements, a second thread saves more than the call costs."""
LONG = 1 << 11
"""From about this many, vector code does."""
_KERNELS = {np.add: "add", np.subtract: "sub", np.multiply: "mul", np.divide: "div"}
_FLOATS = (dtypes.float32, dtypes.float64)


def _is_apart(target: Array, source: Array) -> bool:
    return source is target or not np.may_share_memory(target, source)


def combine(ufunc: Any, a: Array, b: Any, out: Array | None = None) -> Any:
    """As ufunc(a, b, out), for a large `a`. `b` is a number, or has its type."""
    if a.dtype.char in "fd" and is_dense(a):
        if not np.ndim(b):
            return pointwise(f"{_KERNELS[ufunc]}_number", a, p=float(b), out=out)
        if (b.shape, b.strides) == (a.shape, a.strides) and (out is None or _is_apart(out, b)):
            return pointwise(_KERNELS[ufunc], a, b, out=out)
    return ufunc(a, b, out)


def elementary(ufunc: np.ufunc, least: int = LONG) -> Callable[[Array], Any]:
    """NumPy's own has no vector code on most processors."""

    def function(array: Array) -> Any:
        if array.size < least or array.dtype.char not in "fd":
            return ufunc(array)
        return pointwise(ufunc.__name__, array)

    return function


def clamped(array: Array, low: Any, high: Any) -> Array | None:
    """None unless floats lie between numbers, either of which may be None."""
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    is_plain = all(type(bound) in (float, int) and bound == bound for bound in (low, high))
    return (
        pointwise("hardtanh", array, p=low, q=high)
        if is_plain and array.dtype.char in "fd"
        else None
    )


def fused(kernel: str, by: Any, input: Any, *others: Any, in_place: bool = False) -> Tensor | None:
    """One pass, as optimizers need. None unless the operands are floats of one type and size,
    and autograd has nothing to record."""
    if not isinstance(input, Tensor) or input._dtype not in _FLOATS or type(by) not in (float, int):
        return None
    x, rest = input._array, []
    for other in others:
        if not isinstance(other, Tensor) or other._dtype is not input._dtype:
            return None
        if other._array.shape != x.shape or (in_place and not _is_apart(x, other._array)):
            return None
        rest.append(other._array)
    if check_writable(input, *others) if in_place else is_tracking(input, *others):
        return None
    result = pointwise(kernel, x, rest[0], rest[-1], by, out=x if in_place else None)
    if not in_place:
        return wrap(result)
    input._counter[0] += 1
    return input


def summed_natively(array: Array, axes: tuple[int, ...], keepdim: bool) -> Array | None:
    """None unless the array is of contiguous floats, and the axes are neighbours."""
    if array.dtype.char not in "fd" or not array.flags.c_contiguous or not axes:
        return None
    shape, first, end = array.shape, min(axes), max(axes) + 1
    if any(shape[axis] > 1 and axis not in axes for axis in range(first, end)):
        return None
    kept = [1 if at in axes else n for at, n in enumerate(shape) if keepdim or at not in axes]
    out = np.empty(kept, array.dtype)
    sizes = math.prod(shape[:first]), math.prod(shape[first:end]), math.prod(shape[end:])
    call(f"sum_{dtypes.BY_NUMPY[array.dtype]._name}", out, array, *sizes)
    return out

"""Running sums, products and extrema along a dimension."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core import (
    Array,
    Tensor,
    as_dtype,
    cast,
    conjugate,
    dtypes,
    is_tracking,
    operator,
    record,
    record_jointly,
    require_floating,
    require_real,
    wrap,
    wrap_dim,
)
from .gathering import chosen
from .joining import cat
from .positions import along, ranked
from .selecting import masked


def accumulating(input: Tensor, dtype: Any) -> Tensor:
    """The input in the type of its sum or product."""
    if dtype is not None:
        return cast(input, as_dtype(dtype))
    return input if input._dtype._category >= dtypes.FLOATING else cast(input, dtypes.int64)


def _scanned(function: np.ufunc, array: Array, dim: int) -> Tensor:
    """Floats accumulate in double precision, as in PyTorch."""
    kind = array.dtype
    wide = np.promote_types(kind, np.float64) if kind.char in "fF" else kind
    running = ranked(array).astype(wide, "C")
    function.accumulate(running, dim, wide, running)
    return wrap(running.astype(kind, copy=False).reshape(array.shape))


def _sums_from(x: Tensor, dim: int) -> Tensor:
    """Of each element and all the later ones."""
    return cumsum(x.flip(dim), dim).flip(dim)


@operator("cumsum", inplace=True)
def cumsum(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    input = accumulating(input, dtype)
    dim = wrap_dim(dim, input._array.ndim)
    return record(_scanned(np.add, input._array, dim), "Cumsum", (input, _sums_from, dim))


def _shifted(x: Tensor, dim: int, by: int) -> Tensor:
    """Each element is the one `by` places later, or zero."""
    return cat([x[along(dim, slice(by, None))], x.new_zeros(x.narrow(dim, 0, by).shape)], dim)


def products_before(x: Tensor, dim: int) -> Tensor:
    ones = x.new_ones(x.narrow(dim, 0, 1).shape)
    return cat([ones, cumprod(x[along(dim, slice(-1))], dim)], dim)


def _cumprod_backward(grad: Tensor, dim: int, x: Tensor, result: Tensor) -> Tensor:
    if not x.ndim:
        return grad
    x, is_zero = conjugate(x), x._array == 0
    if not is_zero.any():
        return _sums_from(grad * conjugate(result), dim) / x
    if not is_tracking(x):
        # Nothing after a lane's first zero has a gradient, and that zero's is as if it were one.
        zeros = is_zero.cumsum(dim)
        is_first = wrap(is_zero & (zeros == 1))
        at_first = _sums_from(grad * cumprod(x.masked_fill(is_first, 1), dim), dim)
        before = masked(_sums_from(grad * conjugate(result), dim) / x, zeros == 0)
        return at_first.where(is_first, before)
    # To be differentiable at zero it must not divide: s[i] = grad[i] + x[i + 1] * s[i + 1].
    sums, factors, reach = grad, _shifted(x, dim, 1), 1
    while reach < x.shape[dim]:
        sums = sums + factors * _shifted(sums, dim, reach)
        factors, reach = factors * _shifted(factors, dim, reach), 2 * reach
    return sums * products_before(x, dim)


@operator("cumprod", inplace=True)
def cumprod(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    input = accumulating(input, dtype)
    dim = wrap_dim(dim, input._array.ndim)
    result = _scanned(np.multiply, input._array, dim)
    return record(result, "Cumprod", (input, _cumprod_backward, dim, input, result))


def _weighted_sums(weights: Tensor, own: Tensor, other: Tensor, dim: int, step: int) -> Tensor:
    """At i, the sum of weights[j] * exp(own[i] + other[j]) for j up to i, or down to it if
    `step` is -1. It works with logarithms, so that neither exponential can overflow."""
    order = along(dim, slice(None, None, step))
    w, a, b = (ranked(it._array)[order].astype(np.float64) for it in (weights, own, other))
    plus, minus = (
        np.exp(a + np.logaddexp.accumulate(np.log(np.maximum(part, 0)) + b, dim))
        for part in (w, -w)
    )
    sums = (plus - minus)[order].astype(weights._array.dtype, "C")
    result = wrap(sums.reshape(weights._array.shape))

    def backward(grad: Tensor, _: Any, *saved: Tensor) -> tuple[Tensor, ...]:
        weights, own, other, result = saved
        by_weights = _weighted_sums(grad, other, own, dim, -step)
        return by_weights, grad * result, weights * by_weights

    inputs = weights, own, other
    return record_jointly(result, "LogcumsumexpBackward", inputs, backward, *inputs, result)


def _logcumsumexp_backward(grad: Tensor, dim: int, x: Tensor, result: Tensor) -> Tensor:
    return _weighted_sums(grad, x, -result, dim, -1)


@operator("logcumsumexp")
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    require_floating("logcumsumexp", input)
    dim = wrap_dim(dim, input._array.ndim)
    result = _scanned(np.logaddexp, input._array, dim)
    return record(result, "Logcumsumexp", (input, _logcumsumexp_backward, dim, input, result))


def _running_extreme(name: str, function: np.ufunc) -> None:
    def running(input: Tensor, dim: int) -> Any:
        require_real(name, input)
        array = ranked(input._array)
        dim = wrap_dim(dim, array.ndim)
        is_record = (array == function.accumulate(array, dim)) | (array != array)
        steps = np.arange(array.shape[dim]).reshape(-1, *[1] * (array.ndim - dim - 1))
        return chosen(name, input, dim, np.maximum.accumulate(is_record * steps, dim))

    operator(name)(running)


_running_extreme("cummax", np.maximum)
_running_extreme("cummin", np.minimum)

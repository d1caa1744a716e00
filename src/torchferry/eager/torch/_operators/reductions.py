"""Reductions other than sums and extrema: truth, products, log-sum-exp and variance."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np

from .._core import (
    Array,
    Dims,
    Tensor,
    array_as,
    as_dtype,
    conjugate,
    dtypes,
    floating,
    number,
    operator,
    record,
    require_floating,
    require_real,
    wrap,
    wrap_dim,
    wrap_dims,
)
from .scans import accumulating, products_before
from .selecting import masked
from .sums import summed

_FEW_ELEMENTS, _SHORT_RUN = 2048, 16


def unreduced(reduced: Tensor, input: Tensor, axes: tuple[int, ...]) -> Tensor:
    """A reduction's result, or its gradient, in a shape that broadcasts against the input."""
    shape = input._array.shape
    if not 0 < reduced._array.ndim < len(shape):
        return reduced
    return reduced.reshape([1 if axis in axes else size for axis, size in enumerate(shape)])


def laid_out_for(axes: tuple[int, ...], array: Array) -> Array:
    """NumPy is slow to reduce many short runs, so a short last axis is made the outermost."""
    if array.size > _FEW_ELEMENTS and axes == (array.ndim - 1,) and array.shape[-1] <= _SHORT_RUN:
        return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, -1, 0)), 0, -1)
    return array


def is_empty_list(dim: Dims) -> bool:
    return isinstance(dim, (tuple, list)) and not dim


def _truth(name: str, function: np.ufunc) -> None:
    def reduction(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        array = input._array
        # Unlike other reductions, these take an empty list for no dimensions.
        axes = None if dim is None else () if is_empty_list(dim) else wrap_dims(dim, array.ndim)
        found = function.reduce(array, axes, bool, keepdims=keepdim)
        kind = np.uint8 if input._dtype is dtypes.uint8 else None
        return wrap(np.asarray(found, kind, order="C"))

    def of_booleans(input: Tensor) -> Tensor:
        if input._dtype is not dtypes.bool:
            raise RuntimeError(f"_is_{name}_true expects a boolean tensor, not {input._dtype}")
        return wrap(function.reduce(input._array, None))

    operator(name)(reduction)
    operator(f"_is_{name}_true", structural=True)(of_booleans)


_truth("all", np.logical_and)
_truth("any", np.logical_or)


@operator("count_nonzero")
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    axes = wrap_dims(dim, input._array.ndim)
    axis = None if len(axes) == input._array.ndim else axes
    return wrap(np.asarray(np.count_nonzero(input._array, axis), np.int64, order="C"))


@operator("nansum")
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    require_real("nansum", input)
    return masked(input, ~np.isnan(input._array)).sum(dim, keepdim, dtype=dtype)


@operator("nanmean")
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    require_floating("nanmean", input)
    if dtype is not None and as_dtype(dtype)._category < dtypes.FLOATING:
        raise RuntimeError(f"nanmean(): dtype must be floating point or complex. Got: {dtype}")
    counts = wrap(~np.isnan(input._array)).sum(dim, keepdim)
    return nansum(input, dim, keepdim, dtype=dtype) / counts


@operator("logsumexp", "special.logsumexp")
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    input = floating(input)
    axes = wrap_dims(dim, input._array.ndim)
    array = laid_out_for(axes, input._array)
    peak = np.maximum.reduce(array.real, axes, keepdims=True, initial=-np.inf)
    peak = np.where(np.isinf(peak), 0, peak)
    shifted = np.asarray(array - peak)
    total = np.add(np.log(summed(np.exp(shifted, out=shifted), axes, True)), peak, order="C")

    def backward(grad: Tensor, x: Tensor, result: Tensor) -> Tensor:
        return unreduced(grad, x, axes) * conjugate((x - unreduced(result, x, axes)).exp())

    result = wrap(total if keepdim else total.squeeze(axes))
    return record(result, "Logsumexp", (input, backward, input, result))


def _products_of_others(x: Tensor, dim: int) -> Tensor:
    return products_before(x, dim) * products_before(x.flip(dim), dim).flip(dim)


@operator("prod")
def prod(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    input = accumulating(input, dtype)
    array = input._array
    axes = wrap_dims(None if dim is None else wrap_dim(dim, array.ndim), array.ndim)

    def backward(grad: Tensor, x: Tensor, result: Tensor) -> Tensor:
        if x._array.all():
            others = unreduced(result, x, axes) / x
        elif len(axes) == 1:
            others = _products_of_others(x, axes[0])
        else:
            others = _products_of_others(x.reshape(-1), 0).reshape(x.shape)
        return unreduced(grad, x, axes) * conjugate(others)

    product = array.prod(axes, array.dtype, keepdims=keepdim)
    result = wrap(np.asarray(product, order="C"))
    name = "Prod" if dim is None else "ProdBackward1"
    return record(result, name, (input, backward, input, result))


def _squared_deviations(array: Array, axes: tuple[int, ...], keepdim: bool) -> Array:
    """Their sum, in double precision."""
    deviations = array.astype(np.promote_types(array.dtype, np.float64))
    count = math.prod([array.shape[axis] for axis in axes])
    deviations -= np.add.reduce(deviations, axes, keepdims=True) / count
    if array.dtype.kind == "c":
        deviations = np.asarray(np.abs(deviations))
    return np.square(deviations, out=deviations).sum(axes, keepdims=keepdim)


def _dispersion(name: str) -> None:
    def dispersion(
        input: Tensor,
        dim: Any = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: Any = None,
    ) -> Tensor:
        if input._dtype._category < dtypes.FLOATING:
            raise RuntimeError(f"{name} only supports floating point and complex dtypes")
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        array = input._array
        axes = wrap_dims(dim, array.ndim)
        count = math.prod([array.shape[axis] for axis in axes])
        freedom = max(count - (bool(unbiased) if correction is None else number(correction)), 0)
        if not freedom:
            warnings.warn(f"{name}(): degrees of freedom is <= 0.", stacklevel=3)
        variance = _squared_deviations(array, axes, keepdim) / freedom

        def of_variance(grad: Tensor, x: Tensor) -> Tensor:
            scale = 2 / freedom if freedom else math.inf
            return unreduced(grad * scale, x, axes) * (x - x.mean(axes, True))

        def of_root(grad: Tensor, x: Tensor, result: Tensor) -> Tensor:
            return of_variance(masked(grad / (2 * result), result._array != 0), x)

        kind = array.real.dtype
        if name == "var":
            result = wrap(np.asarray(variance, kind, order="C"))
            return record(result, "Var", (input, of_variance, input))
        result = wrap(np.asarray(np.sqrt(variance), kind, order="C"))
        return record(result, "Std", (input, of_root, input, result))

    def with_mean(
        input: Tensor,
        dim: Any = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: Any = None,
    ) -> tuple[Tensor, Tensor]:
        found = dispersion(input, dim, unbiased, keepdim, correction=correction)
        return found, input.mean(None if isinstance(dim, bool) else dim, keepdim)

    operator(name)(dispersion)
    operator(f"torch.{name}_mean")(with_mean)


_dispersion("var")
_dispersion("std")


@operator("hash_tensor", structural=True)
def hash_tensor(input: Tensor, dim: Dims = None, *, keepdim: bool = False, mode: int = 0) -> Tensor:
    """The exclusive or of the elements, each widened to 64 bits."""
    require_real("hash_tensor", input)
    axes = wrap_dims(dim, input._array.ndim)
    if mode:
        raise RuntimeError(f"Unknown hash_tensor mode: {mode}")
    if any(not input._array.shape[axis] for axis in axes):
        raise RuntimeError("hash_tensor(): Expected the reduced dims to have non-zero size.")
    wide = array_as(input, dtypes.float64 if input._dtype.is_floating_point else dtypes.int64)
    hashed = np.bitwise_xor.reduce(wide.view(np.uint64), axes, keepdims=True)
    return wrap(np.asarray(hashed if keepdim else hashed.squeeze(axes), order="C"))

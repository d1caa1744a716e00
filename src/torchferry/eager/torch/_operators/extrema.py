"""The greatest and least elements, and where they lie."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core import (
    Array,
    Dims,
    Tensor,
    operator,
    record,
    require_real,
    return_type,
    wrap,
    wrap_dim,
    wrap_dims,
)
from .gathering import chosen
from .positions import ranked
from .reductions import is_empty_list, laid_out_for, unreduced

_Aminmax = return_type("aminmax", "min", "max")


def reduced_dim(name: str, input: Tensor, dim: int) -> int:
    """For a reduction that orders elements, and so has no answer for none."""
    require_real(name, input)
    shape = input._array.shape
    dim = wrap_dim(dim, len(shape))
    if shape and not shape[dim]:
        raise IndexError(f"{name}(): Expected reduction dim {dim} to have non-zero size.")
    return dim


def shared_among_ties(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    """For a result that is one of all the input's elements."""
    x = input._array
    ties = wrap(np.isnan(x) if np.isnan(result._array) else x == result._array)
    return (grad / ties.sum()).where(ties, 0)


def _extremes(name: str, function: np.ufunc, input: Tensor, dim: Dims, keepdim: bool) -> Array:
    array = input._array
    axes = wrap_dims(dim, array.ndim)
    require_real(name, input)
    if not array.size:
        if dim is None or is_empty_list(dim):
            raise RuntimeError(
                f"{name}(): Expected reduction dim to be specified for input.numel() == 0."
            )
        for axis in axes:
            reduced_dim(name, input, axis)
    found = function.reduce(laid_out_for(axes, array), axes, keepdims=keepdim)
    return np.asarray(found, order="C")


def _family(name: str, function: np.ufunc, find: Any) -> None:
    def values(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
        def backward(grad: Tensor, x: Tensor, result: Tensor) -> Tensor:
            axes = wrap_dims(dim, x.ndim)
            ties = x == unreduced(result.detach(), x, axes)
            return unreduced(grad, x, axes) / ties.sum(axes, True) * ties

        result = wrap(_extremes(f"a{name}", function, input, dim, keepdim))
        return record(result, f"A{name}", (input, backward, input, result))

    def indices(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
        array = input._array
        if array.dtype.kind in "bc":
            raise RuntimeError(f"arg{name}(): does not support {input._dtype} input")
        if dim is not None:
            dim = reduced_dim(f"arg{name}", input, dim)
        elif not array.size:
            raise IndexError(
                f"arg{name}(): Expected reduction dim to be specified for input.numel() == 0."
            )
        found = find(array, dim if array.ndim else None, keepdims=keepdim)
        return wrap(np.asarray(found, np.int64))

    def either(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
        if other is not None or isinstance(dim, Tensor):
            return getattr(input, function.__name__)(dim if other is None else other)
        if dim is None:
            if keepdim:
                raise TypeError(f"{name}(): keepdim needs a dim")
            result = wrap(_extremes(name, function, input, None, False))
            derivative = input, shared_among_ties, input, result
            return record(result, f"{name.title()}Backward1", derivative)
        dim = reduced_dim(name, input, dim)
        return chosen(name, input, dim, find(ranked(input._array), dim, keepdims=True), keepdim)

    operator(f"a{name}")(values)
    operator(f"arg{name}")(indices)
    operator(name)(either)


_family("max", np.maximum, np.ndarray.argmax)
_family("min", np.minimum, np.ndarray.argmin)


@operator("aminmax")
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Any:
    dims = () if dim is None else dim
    return _Aminmax(input.amin(dims, keepdim), input.amax(dims, keepdim))

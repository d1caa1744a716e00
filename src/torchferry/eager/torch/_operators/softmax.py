"""Softmax and its logarithm."""

from __future__ import annotations

from math import prod

import numpy as np

from .._core import (
    Array,
    DType,
    Tensor,
    as_dtype,
    cast,
    operator,
    record,
    require_floating,
    wrap,
    wrap_dim,
)
from .._core.modes import thread
from .._native import call

_PLAIN, _LOGARITHM, _SAFE = range(3)


def _run(array: Array, grad: Array | None, kind_name: str, dim: int, kind: int) -> Tensor:
    shape = array.shape or (1,)
    out = np.empty(array.shape, array.dtype)
    array = np.ascontiguousarray(array)
    grad = None if grad is None else np.ascontiguousarray(grad)
    sizes = prod(shape[:dim]), shape[dim], prod(shape[dim + 1 :])
    if out.size:
        call(f"softmax_{kind_name}", out, array, grad, *sizes, kind)
    return wrap(out)


def _derivative(grad: Tensor, result: Tensor, dim: int, kind: int) -> Tensor:
    if not thread.records:
        return _run(result._array, grad._array, result._dtype._name, dim, kind)
    if kind == _LOGARITHM:
        return grad - result.exp() * grad.sum(dim, True)
    return result * (grad - (grad * result).sum(dim, True))


def _apply(input: Tensor, dim: int, dtype: DType | None, kind: int) -> Tensor:
    if dtype is not None:
        input = cast(input, as_dtype(dtype))
    dim = wrap_dim(dim, input._array.ndim)
    if input._array.size:
        require_floating("softmax", input)
    result = _run(input._array, None, input._dtype._name, dim, kind)
    label = "LogSoftmax" if kind == _LOGARITHM else "Softmax"
    return record(result, label, (input, _derivative, result, dim, kind))


@operator("softmax", "special.softmax")
def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    return _apply(input, dim, dtype, _PLAIN)


@operator("log_softmax", "special.log_softmax")
def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    return _apply(input, dim, dtype, _LOGARITHM)


@operator("torch._safe_softmax")
def safe_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """Gives zeros where every element is -inf."""
    return _apply(input, dim, dtype, _SAFE)


def _from_result(grad: Tensor, output: Tensor, dim: int, to: DType, kind: int) -> Tensor:
    require_floating("softmax_backward", output)
    if grad.shape != output.shape or grad._dtype is not output._dtype:
        raise RuntimeError("softmax's gradient must have the size and the type of its output")
    return cast(_derivative(grad, output, wrap_dim(dim, output.ndim), kind), to)


@operator("torch._softmax_backward_data")
def softmax_backward(grad_output: Tensor, output: Tensor, dim: int, input_dtype: DType) -> Tensor:
    return _from_result(grad_output, output, dim, input_dtype, _PLAIN)


@operator("torch._log_softmax_backward_data")
def log_softmax_backward(
    grad_output: Tensor, output: Tensor, dim: int, input_dtype: DType
) -> Tensor:
    return _from_result(grad_output, output, dim, input_dtype, _LOGARITHM)

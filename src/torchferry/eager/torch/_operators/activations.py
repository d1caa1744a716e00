"""Activation functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core import (
    Array,
    Tensor,
    assign,
    check_writable,
    checked_scalar,
    conjugate,
    dtypes,
    floating,
    number,
    operator,
    record,
    record_write,
    require_floating,
    require_real,
    wrap,
    wrap_dim,
)
from .._core.modes import thread
from ._pointwise import pointwise

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


class _Activation:
    """A function of the native library, with its derivative in operators for higher orders.

    That takes the gradient, the input (or if `saves_result`, the result) and the parameters.
    `otherwise` computes the function for integers or complex numbers, whichever `kinds` names.
    """

    def __init__(
        self,
        kernel: str,
        formula: Callable[..., Tensor],
        *,
        saves_result: bool = False,
        kinds: str = "",
        otherwise: Callable[..., Any] | None = None,
    ) -> None:
        self.kernel, self.backward_kernel = kernel, f"{kernel}_backward"
        self.label = kernel.removeprefix("approximate_").title().replace("_", "")
        self.formula, self.saves_result = formula, saves_result
        self.kinds, self.otherwise = kinds, otherwise

    def __call__(self, input: Tensor, *parameters: Any) -> Tensor:
        if input._dtype.is_floating_point:
            result = wrap(pointwise(self.kernel, input._array, None, None, *parameters))
        else:
            if input._array.dtype.kind not in self.kinds:
                require_floating(self.kernel, input)
            assert self.otherwise
            result = wrap(self.otherwise(input._array, *parameters))
        saved = result if self.saves_result else input
        return record(result, self.label, (input, self.derivative, saved, *parameters))

    def in_place(self, input: Tensor, *parameters: Any) -> Tensor:
        is_tracked = check_writable(input)
        if not input._dtype.is_floating_point:
            return assign(input, self(input.clone(), *parameters))
        saved = input.clone() if is_tracked and not self.saves_result else input
        pointwise(self.kernel, input._array, None, None, *parameters, out=input._array)  # type: ignore[misc]
        return record_write(input, self.label, (input, self.derivative, saved, *parameters))

    def derivative(self, grad: Tensor, saved: Tensor, *parameters: Any) -> Tensor:
        if thread.records or not saved._dtype.is_floating_point:
            return self.formula(grad, saved, *parameters)
        return wrap(pointwise(self.backward_kernel, saved._array, grad._array, None, *parameters))


def _real(value: Any) -> Any:
    value = number(value)
    require_real("an activation's parameter", value)
    return value


def _integer_threshold(array: Array, threshold: float, value: float) -> Array:
    kind = dtypes.BY_NUMPY[array.dtype]
    return np.where(array <= checked_scalar(threshold, kind), checked_scalar(value, kind), array)


def _integer_hardtanh(array: Array, low: float, high: float) -> Array:
    if array.dtype.kind == "u" and min(int(low), int(high)) < 0:
        raise RuntimeError("cannot do hardtanh on an unsigned type with negative limits")
    kind = dtypes.BY_NUMPY[array.dtype]
    return np.clip(array, checked_scalar(int(low), kind), checked_scalar(int(high), kind))


def _elu_formula(grad: Tensor, x: Tensor, alpha: float, scale: float, rate: float) -> Tensor:
    is_positive = x > 0
    slope = (x.masked_fill(is_positive, 0) * rate).exp() * (alpha * rate)
    return grad * slope.masked_fill(is_positive, 1) * scale


def _gelu_formula(grad: Tensor, x: Tensor) -> Tensor:
    cdf = (1 + (x * math.sqrt(0.5)).erf()) / 2
    return grad * (cdf + x * (x * x / -2).exp() * (_GELU_SCALE / 2))


def _approximate_gelu_formula(grad: Tensor, x: Tensor) -> Tensor:
    cdf = sigmoid(2 * _GELU_SCALE * (x + _GELU_CUBIC * x * x * x))
    return grad * (cdf + x * cdf * (1 - cdf) * (2 * _GELU_SCALE) * (1 + 3 * _GELU_CUBIC * x * x))


def _silu_formula(grad: Tensor, x: Tensor) -> Tensor:
    gate = sigmoid(x)
    return grad * conjugate(gate * (1 + x * (1 - gate)))


def _mish_formula(grad: Tensor, x: Tensor) -> Tensor:
    gate = tanh(-log_sigmoid(-x))
    return grad * (gate + x * sigmoid(x) * (1 - gate * gate))


def _hardswish_formula(grad: Tensor, x: Tensor) -> Tensor:
    return (grad * (x / 3 + 0.5)).where(x < 3, grad).masked_fill(x <= -3, 0)


def _softplus_formula(grad: Tensor, x: Tensor, beta: float, threshold: float) -> Tensor:
    return grad.where(x * beta > threshold, grad * sigmoid(x * beta))


def _shrink_formula(grad: Tensor, x: Tensor, lambd: float) -> Tensor:
    return grad.masked_fill(x.abs() <= lambd, 0)


_RELU = _Activation(
    "relu",
    lambda grad, result: grad.masked_fill(result <= 0, 0),
    saves_result=True,
    kinds="iu",
    otherwise=lambda array: np.maximum(array, 0),
)
_THRESHOLD = _Activation(
    "threshold",
    lambda grad, x, threshold, _: grad.masked_fill(x <= threshold, 0),
    kinds="iu",
    otherwise=_integer_threshold,
)
_HARDTANH = _Activation(
    "hardtanh",
    lambda grad, x, low, high: grad.masked_fill((x <= low) | (x >= high), 0),
    kinds="iu",
    otherwise=_integer_hardtanh,
)
_SIGMOID = _Activation(
    "sigmoid",
    lambda grad, result: grad * conjugate((1 - result) * result),
    saves_result=True,
    kinds="c",
    otherwise=lambda array: 1 / (1 + np.exp(-array)),
)
_TANH = _Activation(
    "tanh",
    lambda grad, result: grad * conjugate(1 - result * result),
    saves_result=True,
    kinds="c",
    otherwise=np.tanh,
)
_SILU = _Activation(
    "silu", _silu_formula, kinds="c", otherwise=lambda array: array / (1 + np.exp(-array))
)
_LEAKY_RELU = _Activation("leaky_relu", lambda grad, x, slope: grad.where(x > 0, grad * slope))
_ELU = _Activation("elu", _elu_formula)
_GELUS = {
    "none": _Activation("gelu", _gelu_formula),
    "tanh": _Activation("approximate_gelu", _approximate_gelu_formula),
}
_MISH = _Activation("mish", _mish_formula)
_HARDSWISH = _Activation("hardswish", _hardswish_formula)
_HARDSIGMOID = _Activation("hardsigmoid", lambda grad, x: (grad / 6).where(x.abs() < 3, 0))
_LOG_SIGMOID = _Activation("log_sigmoid", lambda grad, x: grad * (-x).sigmoid())
_SOFTPLUS = _Activation("softplus", _softplus_formula)
_SOFTSHRINK = _Activation("softshrink", _shrink_formula)
_HARDSHRINK = _Activation("hardshrink", _shrink_formula)


@operator("relu")
def relu(input: Tensor) -> Tensor:
    return _RELU(input)


@operator("relu_")
def relu_(input: Tensor) -> Tensor:
    return _RELU.in_place(input)


@operator("torch.threshold", inplace=True)
def threshold(input: Tensor, threshold: float, value: float) -> Tensor:
    return _THRESHOLD(input, _real(threshold), _real(value))


@operator("nn.hardtanh")
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    return _HARDTANH(input, _real(min_val), _real(max_val))


@operator("nn.hardtanh_")
def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    return _HARDTANH.in_place(input, _real(min_val), _real(max_val))


@operator("nn.relu6")
def relu6(input: Tensor) -> Tensor:
    return _HARDTANH(input, 0, 6)


@operator("nn.relu6_")
def relu6_(input: Tensor) -> Tensor:
    return _HARDTANH.in_place(input, 0, 6)


@operator("nn.leaky_relu")
def leaky_relu(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    return _LEAKY_RELU(input, _real(negative_slope))


@operator("nn.leaky_relu_")
def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    return _LEAKY_RELU.in_place(input, _real(negative_slope))


@operator("prelu")
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    if input._dtype is not weight._dtype:
        raise RuntimeError(
            f"prelu: Type promoting not supported. Got {input._dtype} and {weight._dtype}"
        )
    require_floating("prelu", input)
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.numel() not in (1, channels):
        raise RuntimeError(
            "Mismatch of parameter numbers and input channel size. Found parameter numbers = "
            f"{weight.numel()} and channel size = {channels}."
        )
    if weight.ndim > 1:
        raise RuntimeError(
            f"prelu: Expected `weight` to be a scalar or 1D tensor, but got: ndim = {weight.ndim}"
        )
    slopes = weight.reshape((-1, *[1] * (input.ndim - 2)) if input.ndim > 1 else ())
    result = wrap(pointwise("prelu", input._array, None, slopes._array))
    saved = input, slopes
    return record(
        result, "PreluKernel", (input, _prelu_input, *saved), (slopes, _prelu_slopes, input)
    )


def _prelu_input(grad: Tensor, x: Tensor, slopes: Tensor) -> Tensor:
    if thread.records:
        return grad.where(x > 0, grad * slopes)
    return wrap(pointwise("prelu_backward", x._array, grad._array, slopes._array))


def _prelu_slopes(grad: Tensor, x: Tensor) -> Tensor:
    if thread.records:
        return (grad * x).masked_fill(x > 0, 0)
    return wrap(pointwise("prelu_slope_backward", x._array, grad._array))


@operator("torch.rrelu", inplace=True)
def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Any = None,
) -> Tensor:
    lower, upper = _real(lower), _real(upper)
    if not (math.isfinite(lower) and math.isfinite(upper)):
        raise RuntimeError(f"rrelu: the bounds must be finite, got {lower} and {upper}")
    if lower > upper:
        raise RuntimeError("Lower bound should be less than or equal to the upper bound")
    if not training:
        return _LEAKY_RELU(input, (lower + upper) / 2)
    require_floating("rrelu", input)
    is_leaking, slopes = input._array <= 0, np.ones_like(input._array)
    drawn = wrap(np.empty(np.count_nonzero(is_leaking)))
    slopes[is_leaking] = drawn.uniform_(lower, upper, generator=generator)._array
    return input * wrap(slopes)


@operator("nn.elu", inplace=True)
def elu(input: Tensor, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Tensor:
    return _ELU(input, _real(alpha), _real(scale), _real(input_scale))


@operator("torch.celu", inplace=True)
def celu(input: Tensor, alpha: float = 1.0) -> Tensor:
    alpha = _real(alpha)
    if alpha == 0:
        raise RuntimeError("ZeroDivisionError: alpha cannot be 0 for CELU")
    return _ELU(input, alpha, 1.0, 1 / alpha)


@operator("torch.selu", inplace=True)
def selu(input: Tensor) -> Tensor:
    return _ELU(input, _SELU_ALPHA, _SELU_SCALE, 1.0)


@operator("nn.gelu", inplace=True)
def gelu(input: Tensor, *, approximate: str = "none") -> Tensor:
    if approximate not in _GELUS:
        raise RuntimeError("approximate argument must be either none or tanh.")
    return _GELUS[approximate](input)


@operator("nn.silu")
def silu(input: Tensor) -> Tensor:
    return _SILU(input)


@operator("nn.silu_")
def silu_(input: Tensor) -> Tensor:
    return _SILU.in_place(input)


@operator("nn.mish", inplace=True)
def mish(input: Tensor) -> Tensor:
    return _MISH(input)


@operator("nn.hardswish")
def hardswish(input: Tensor) -> Tensor:
    return _HARDSWISH(input)


@operator("nn.hardswish_")
def hardswish_(input: Tensor) -> Tensor:
    return _HARDSWISH.in_place(input)


@operator("nn.hardsigmoid", inplace=True)
def hardsigmoid(input: Tensor) -> Tensor:
    return _HARDSIGMOID(input)


@operator("sigmoid", "special.expit", inplace=True)
def sigmoid(input: Tensor) -> Tensor:
    return _SIGMOID(floating(input))


@operator("tanh", inplace=True)
def tanh(input: Tensor) -> Tensor:
    return _TANH(floating(input))


@operator("nn.log_sigmoid")
def log_sigmoid(input: Tensor) -> Tensor:
    return _LOG_SIGMOID(input.contiguous())


@operator("nn.softplus")
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    return _SOFTPLUS(input, _real(beta), _real(threshold))


@operator("nn.softshrink")
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    require_floating("softshrink", input)
    lambd, largest = _real(lambd), dtypes.finfo(input._dtype).max
    if not 0 <= lambd <= largest:
        raise RuntimeError(
            f"lambda must be in range [0, {largest:g}] for input dtype "
            f"{dtypes.SCALAR_NAMES[input._dtype]}, but found {lambd:g}"
        )
    return _SOFTSHRINK(input, lambd)


@operator("hardshrink")
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    return _HARDSHRINK(input, _real(lambd))


@operator("nn.glu")
def glu(input: Tensor, dim: int = -1) -> Tensor:
    if not input.ndim:
        raise RuntimeError("glu does not support 0-dimensional tensors")
    require_floating("glu", input)
    dim = wrap_dim(dim, input.ndim)
    half, odd = divmod(input.shape[dim], 2)
    if odd:
        raise RuntimeError(
            f"Halving dimension must be even, but dimension {dim} is size {input.shape[dim]}"
        )
    return input.narrow(dim, 0, half) * sigmoid(input.narrow(dim, half, half))

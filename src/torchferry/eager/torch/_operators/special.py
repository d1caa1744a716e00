"""The gamma and error functions with their kin, and the small formulas of torch.special."""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import index as as_int
from typing import Any

import numpy as np

from .._core import (
    Array,
    Operand,
    Tensor,
    as_tensors,
    broadcast,
    broadcast_shapes,
    dtypes,
    floating,
    number,
    operator,
    record,
    require_floating,
    require_real,
    wrap,
)
from .._native import call

_HAVE_VECTOR_CODE = {name: f"vector_{name}" for name in ("erf", "erfc", "erfinv", "lgamma")}
_ERF_SLOPE = 2 / math.sqrt(math.pi)
_ROOT_TWO_PI = math.sqrt(2 * math.pi)


def mapped(function: str, *arrays: Array, order: int | None = None) -> Tensor:
    """A function of the native library, of arrays of one real type, element by element."""
    first = arrays[0]
    is_single = first.itemsize == 4
    entry = (is_single and _HAVE_VECTOR_CODE.get(function)) or (
        f"map_{function}_float{32 if is_single else 64}"
    )
    extra = () if order is None else (order,)
    if len(arrays) == 1 and first.flags.c_contiguous:
        out = np.empty(first.shape, first.dtype)
        call(entry, out, out.size, first, *extra)
        return wrap(out)
    if any(each.shape != first.shape for each in arrays):
        shape = broadcast_shapes(*[each.shape for each in arrays])
        arrays = tuple([each if each.shape == shape else broadcast(each, shape) for each in arrays])
        first = next((each for each in arrays if 0 not in each.strides), arrays[0])
    out = np.empty_like(first, order="C" if 0 in first.strides else "K")
    inputs = [each if each.strides == out.strides else _laid_as(out, each) for each in arrays]
    call(entry, out, out.size, *inputs, *extra)
    return wrap(out)


def _laid_as(model: Array, array: Array) -> Array:
    copy = np.empty_like(model)
    copy[...] = array
    return copy


def real_input(name: str, input: Tensor) -> Tensor:
    if input._dtype.is_floating_point:
        return input
    require_real(name, input)
    return floating(input)


def real_pair(name: str, input: Operand, other: Operand) -> list[Tensor]:
    if isinstance(input, Tensor):
        kind = input._dtype
        if isinstance(other, Tensor) and other._dtype is kind and kind.is_floating_point:
            return [input, other]
    elif not isinstance(other, Tensor):
        raise TypeError(f"{name}() needs a Tensor for at least one argument")
    require_real(name, input, other)
    return as_tensors(input, other, as_float=True)


def not_differentiable(name: str) -> Callable[[Tensor], Tensor]:
    def refuse(grad: Tensor) -> Tensor:
        raise NotImplementedError(f"the derivative for '{name}' is not implemented.")

    return refuse


@operator("lgamma", "special.gammaln", inplace=True)
def lgamma(input: Tensor) -> Tensor:
    x = real_input("lgamma", input)
    return record(mapped("lgamma", x._array), "Lgamma", (x, lambda grad, x: grad * digamma(x), x))


@operator("digamma", "special.digamma", "special.psi", inplace=True)
def digamma(input: Tensor) -> Tensor:
    x = real_input("digamma", input)
    result = mapped("digamma", x._array)
    return record(result, "Digamma", (x, lambda grad, x: grad * polygamma(1, x), x))


@operator("torch.polygamma", "special.polygamma")
def polygamma(n: int, input: Tensor) -> Tensor:
    n, x = as_int(n), real_input("polygamma", input)
    if n < 0:
        raise RuntimeError("polygamma(n, x) does not support negative n.")
    if n >= 2**31:
        raise RuntimeError(f"polygamma: the order {n} is too large")
    result = mapped("polygamma", x._array, order=n)
    return record(result, "Polygamma", (x, lambda grad, x: grad * polygamma(n + 1, x), x))


@operator("Tensor.polygamma", inplace=True)
def _polygamma_method(input: Tensor, n: int) -> Tensor:
    return polygamma(n, input)


@operator("mvlgamma", "special.multigammaln", inplace=True)
def mvlgamma(input: Tensor, p: int) -> Tensor:
    if input._dtype is dtypes.bool:
        raise RuntimeError("The input tensor may not be a boolean tensor.")
    if as_int(p) < 1:
        raise RuntimeError("p has to be greater than or equal to 1")
    x = real_input("mvlgamma", input)
    offsets = wrap(np.arange(1 - p, 1).astype(x._array.dtype) / 2)
    total: Tensor = lgamma(x.unsqueeze(-1) + offsets).sum(-1)
    return total + p * (p - 1) * math.log(math.pi) / 4


def _incomplete_gamma(name: str, function: str, sign: int, input: Tensor, other: Tensor) -> Tensor:
    if not other._dtype.is_floating_point:
        require_floating(name, input)
    a, x = real_pair(name, input, other)

    def by_x(grad: Tensor, a: Tensor, x: Tensor) -> Any:
        return sign * grad * ((a - 1) * x.log() - x - lgamma(a)).exp()

    result = mapped(function, a._array, x._array)
    return record(result, name.title(), (a, not_differentiable(f"{name}: input")), (x, by_x, a, x))


@operator("igamma", "special.gammainc", inplace=True)
def igamma(input: Tensor, other: Tensor) -> Tensor:
    return _incomplete_gamma("igamma", "lower_gamma", 1, input, other)


@operator("igammac", "special.gammaincc", inplace=True)
def igammac(input: Tensor, other: Tensor) -> Tensor:
    return _incomplete_gamma("igammac", "upper_gamma", -1, input, other)


@operator("special.zeta")
def zeta(input: Operand, other: Operand) -> Tensor:
    s, q = real_pair("zeta", input, other)
    return record(
        mapped("zeta", s._array, q._array),
        "SpecialZeta",
        (s, not_differentiable("zeta")),
        (q, lambda grad, s, q: grad * -s * zeta(s + 1, q), s, q),
    )


def _through_erf(grad: Tensor, x: Tensor) -> Any:
    return (-(x * x)).exp() * _ERF_SLOPE * grad


@operator("erf", "special.erf", inplace=True)
def erf(input: Tensor) -> Tensor:
    x = real_input("erf", input)
    return record(mapped("erf", x._array), "Erf", (x, _through_erf, x))


@operator("erfc", "special.erfc", inplace=True)
def erfc(input: Tensor) -> Tensor:
    x = real_input("erfc", input)
    return record(mapped("erfc", x._array), "Erfc", (x, lambda grad, x: -_through_erf(grad, x), x))


@operator("erfinv", "special.erfinv", inplace=True)
def erfinv(input: Tensor) -> Tensor:
    def derivative(grad: Tensor, x: Tensor) -> Any:
        return erfinv(x).square().exp() / _ERF_SLOPE * grad

    x = real_input("erfinv", input)
    return record(mapped("erfinv", x._array), "Erfinv", (x, derivative, x))


@operator("special.erfcx")
def erfcx(input: Tensor) -> Tensor:
    x = real_input("erfcx", input)
    y = mapped("erfcx", x._array)
    return record(y, "SpecialErfcx", (x, lambda grad, x, y: (2 * x * y - _ERF_SLOPE) * grad, x, y))


@operator("special.ndtr")
def ndtr(input: Tensor) -> Tensor:
    return erfc(real_input("ndtr", input) * -math.sqrt(0.5)) * 0.5


@operator("special.log_ndtr")
def log_ndtr(input: Tensor) -> Tensor:
    def derivative(grad: Tensor, x: Tensor, result: Tensor) -> Any:
        return grad / _ROOT_TWO_PI * (-(result + x * x / 2)).exp()

    x = real_input("log_ndtr", input)
    result = mapped("log_ndtr", x._array)
    return record(result, "SpecialLogNdtr", (x, derivative, x, result))


@operator("special.ndtri")
def ndtri(input: Tensor) -> Tensor:
    p = real_input("ndtri", input)
    x = mapped("ndtri", p._array)
    return record(
        x, "SpecialNdtri", (p, lambda grad, x: grad * _ROOT_TWO_PI * (x * x / 2).exp(), x)
    )


def _times_logarithm(x: Array, y: Array, logarithm: Any) -> Tensor:
    product = x * logarithm
    if np.count_nonzero(x) < x.size:
        product = np.where((x == 0) & ~np.isnan(y), 0, product)
    return wrap(product)


@operator("xlogy", "special.xlogy", inplace=True)
def xlogy(input: Operand, other: Operand) -> Tensor:
    x, y = real_pair("xlogy", input, other)
    return record(
        _times_logarithm(x._array, y._array, np.log(y._array)),
        "Xlogy",
        (x, lambda grad, x, y: _zero_where(xlogy(grad, y), (x == 0) & (y <= 0)), x, y),
        (y, lambda grad, x, y: grad * x / y, x, y),
    )


@operator("special.xlog1py")
def xlog1py(input: Operand, other: Operand) -> Tensor:
    x, y = real_pair("xlog1py", input, other)
    return record(
        _times_logarithm(x._array, y._array, np.log1p(y._array)),
        "SpecialXlog1Py",
        (x, lambda grad, x, y: _zero_where(xlog1py(grad, y), (x == 0) & (y <= -1)), x, y),
        (y, lambda grad, x, y: grad * x / (y + 1), x, y),
    )


def _zero_where(tensor: Tensor, mask: Tensor) -> Any:
    return tensor.masked_fill(mask, 0) if np.count_nonzero(mask._array) else tensor


@operator("special.entr")
def entr(input: Tensor) -> Tensor:
    x = real_input("entr", input)
    array = x._array
    result = wrap(np.where(array < 0, -np.inf, np.where(array == 0, 0, -array * np.log(array))))
    return record(result, "SpecialEntr", (x, lambda grad, x: grad * -(1 + x.log()), x))


@operator("logit", "special.logit", inplace=True)
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    x = real_input("logit", input)
    low = -1 if eps is None else number(eps)
    p = x._array
    if low >= 0:
        p = np.where(p < low, low, np.minimum(p, 1 - p.dtype.type(low)))

    def derivative(grad: Tensor, x: Tensor) -> Any:
        edge, outside = (low, 0) if low >= 0 else (0, math.nan)
        return (grad / (x * (1 - x))).masked_fill((x < edge) | (x > 1 - edge), outside)

    return record(wrap(np.log(p / (1 - p))), "Logit", (x, derivative, x))


@operator("sinc", "special.sinc", inplace=True)
def sinc(input: Tensor) -> Tensor:
    def derivative(grad: Tensor, x: Tensor) -> Any:
        angle = x * math.pi
        slope = (angle * angle.cos() - angle.sin()) / (angle * x)
        return (grad * slope.conj()).masked_fill(angle * x == 0, 0)

    x = floating(input)
    angle = x._array * math.pi
    return record(wrap(np.where(angle == 0, 1, np.sin(angle) / angle)), "Sinc", (x, derivative, x))

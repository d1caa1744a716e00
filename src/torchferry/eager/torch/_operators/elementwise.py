"""Elementary functions of each element: exponentials, trigonometry, signs and rounding."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core import (
    Array,
    Operand,
    Tensor,
    as_tensors,
    cast,
    dtypes,
    floating,
    in_place_form,
    operator,
    record,
    require_floating,
    require_real,
    require_tensor,
    result_type,
    return_type,
    wrap,
    zeroed,
)
from ._bulk import LARGE, elementary

Unary = Callable[[Tensor], Tensor]
_LN2, _LN10 = math.log(2), math.log(10)


def _analytic(
    names: str, function: Callable[[Array], Any], derivative: Any, *, of_result: bool = False
) -> Unary:
    """derivative(grad, x) takes the input's conjugate, or with `of_result` the result's."""
    label = names.split()[0].title()

    def backward(grad: Tensor, x: Tensor) -> Tensor:
        return derivative(grad, x.conj() if x._dtype.is_complex else x)

    def analytic(input: Tensor) -> Tensor:
        result = wrap(function(floating(input)._array))
        return record(result, label, (input, backward, result if of_result else input))

    return operator(*names.split(), inplace=True)(analytic)


exp = _analytic("exp", elementary(np.exp), lambda g, y: g * y, of_result=True)
_analytic("exp2 special.exp2", np.exp2, lambda g, y: g * y * _LN2, of_result=True)
_analytic("expm1 special.expm1", elementary(np.expm1), lambda g, x: g * exp(x))
_analytic("log", elementary(np.log), lambda g, x: g / x)
_analytic("log2", np.log2, lambda g, x: g / (x * _LN2))
_analytic("log10", np.log10, lambda g, x: g / (x * _LN10))
_analytic("log1p special.log1p", elementary(np.log1p), lambda g, x: g / (x + 1))
_analytic("sqrt", elementary(np.sqrt, LARGE), lambda g, y: g / (2 * y), of_result=True)
_analytic("rsqrt", lambda x: 1 / np.sqrt(x), lambda g, y: -0.5 * g * y**3, of_result=True)
_analytic("sin", np.sin, lambda g, x: g * x.cos())
_analytic("cos", np.cos, lambda g, x: g * -x.sin())
_analytic("tan", np.tan, lambda g, y: g * (1 + y * y), of_result=True)
_analytic("sinh", np.sinh, lambda g, x: g * x.cosh())
_analytic("cosh", np.cosh, lambda g, x: g * x.sinh())
_analytic("asin arcsin", np.arcsin, lambda g, x: g * (1 - x * x).rsqrt())
_analytic("acos arccos", np.arccos, lambda g, x: g * -(1 - x * x).rsqrt())
_analytic("atan arctan", np.arctan, lambda g, x: g / (1 + x * x))
_analytic("asinh arcsinh", np.arcsinh, lambda g, x: g * (x * x + 1).rsqrt())
_analytic("atanh arctanh", np.arctanh, lambda g, x: g / (1 - x * x))
_analytic(
    "acosh arccosh",
    np.arccosh,
    lambda g, x: g * ((x + 1).rsqrt() * (x - 1).rsqrt() if x.is_complex() else (x * x - 1).rsqrt()),
)


@operator("deg2rad", inplace=True)
def deg2rad(input: Tensor) -> Tensor:
    require_real("deg2rad", input)
    return input * (math.pi / 180)


@operator("rad2deg", inplace=True)
def rad2deg(input: Tensor) -> Tensor:
    require_real("rad2deg", input)
    return input * (180 / math.pi)


def _rounding(names: str, function: np.ufunc) -> Unary:
    name = names.split()[0]

    def rounded(input: Tensor) -> Tensor:
        require_real(name, input)
        if input._dtype is dtypes.bool:
            require_floating(name, input)
        array = input._array
        result = wrap(function(array) if input._dtype.is_floating_point else array.copy())
        return record(result, name.title(), (input, zeroed))

    return operator(*names.split(), inplace=True)(rounded)


_rounding("floor", np.floor)
_rounding("ceil", np.ceil)
trunc = _rounding("trunc fix", np.trunc)


@operator("round", "special.round", inplace=True)
def round_(input: Tensor, *, decimals: int = 0) -> Tensor:
    if not decimals and input._dtype._category == dtypes.INTEGER:
        return input.clone()
    require_floating("round", input)
    x, scale = input._array, 10.0 ** abs(decimals)
    rounded = np.rint(x / scale) * scale if decimals < 0 else np.rint(x * scale) / scale
    return record(wrap(rounded), "Round", (input, zeroed))


@operator("frac", inplace=True)
def frac(input: Tensor) -> Tensor:
    require_floating("frac", input)
    return input - trunc(input)


@operator("abs", "absolute", "Tensor.__abs__")
def absolute(input: Tensor) -> Tensor:
    if input._dtype is dtypes.bool:
        require_floating("abs", input)
    return record(wrap(np.abs(input._array)), "Abs", (input, lambda g, x: g * sgn(x), input))


@operator("abs_", "absolute_", structural=True)
def absolute_(input: Tensor) -> Tensor:
    if input._dtype.is_complex:
        raise RuntimeError("In-place abs is not supported for complex tensors.")
    return in_place_form(absolute)(input)


@operator("sign", inplace=True)
def sign(input: Tensor) -> Tensor:
    require_real("sign", input)
    x = input._array
    signs = x.copy() if input._dtype is dtypes.bool else np.subtract(x > 0, x < 0, dtype=x.dtype)
    return record(wrap(signs), "Sign", (input, zeroed))


@operator("sgn", inplace=True)
def sgn(input: Tensor) -> Tensor:
    if not input._dtype.is_complex:
        return sign(input)
    is_zero = input == 0
    return (input / absolute(input).masked_fill(is_zero, 1)).masked_fill(is_zero, 0)


@operator("angle")
def angle(input: Tensor) -> Tensor:
    if input._dtype.is_complex:
        return atan2(input.imag, input.real)
    x = floating(input)._array
    angles = np.where(np.isnan(x), x, (x < 0) * x.dtype.type(math.pi))
    return record(wrap(angles), "Angle", (input, zeroed))


@operator("nan_to_num", inplace=True)
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    result = wrap(np.nan_to_num(input._array, nan=nan or 0.0, posinf=posinf, neginf=neginf))
    return record(result, "NanToNum", (input, lambda g, x: g * x.isfinite(), input))


def _reals(name: str, input: Operand, other: Operand) -> list[Tensor]:
    require_tensor(name, input)
    require_real(name, input, other)
    return as_tensors(input, other, as_float=True)


def _over_squares(numerator: Tensor, a: Tensor, b: Tensor) -> Tensor:
    squares = a * a + b * b
    return (numerator / squares).masked_fill(squares == 0, 0)


@operator("atan2", "arctan2", inplace=True)
def atan2(input: Tensor, other: Tensor) -> Tensor:
    require_tensor("atan2", other)
    y, x = _reals("atan2", input, other)
    return record(
        wrap(np.arctan2(y._array, x._array)),
        "Atan2",
        (y, lambda g, y, x: g * _over_squares(x, y, x), y, x),
        (x, lambda g, y, x: g * _over_squares(-y, y, x), y, x),
    )


@operator("hypot", inplace=True)
def hypot(input: Tensor, other: Tensor) -> Tensor:
    a, b = as_tensors(input, other)
    require_floating("hypot", a)
    result = wrap(np.hypot(a._array, b._array))
    return record(result, "Hypot", *((x, lambda g, x, y: g * (x / y), x, result) for x in (a, b)))


def _log_add(function: np.ufunc, power: Unary) -> None:
    def share(grad: Tensor, own: Tensor, other: Tensor) -> Tensor:
        return grad / (1 + power(other - own))

    def log_add(input: Tensor, other: Tensor) -> Tensor:
        a, b = as_tensors(input, other)
        require_floating(function.__name__, a)
        result = wrap(function(a._array, b._array))
        return record(result, function.__name__.title(), (a, share, a, b), (b, share, b, a))

    operator(function.__name__)(log_add)


_log_add(np.logaddexp, exp)
_log_add(np.logaddexp2, lambda x: x.exp2())


@operator("copysign", inplace=True)
def copysign(input: Tensor, other: Operand) -> Tensor:
    a, b = _reals("copysign", input, other)
    result = wrap(np.copysign(a._array, b._array))
    flipped = (a, lambda g, x, y: g * (y / x).masked_fill(x == 0, 0), a, result)
    return record(result, "Copysign", flipped, (b, zeroed))


@operator("nextafter", inplace=True, structural=True)
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    a, b = as_tensors(input, other)
    require_floating("nextafter", a)
    if a._dtype is dtypes.bfloat16:
        raise NotImplementedError("nextafter of bfloat16")
    result = wrap(np.nextafter(a._array, b._array))
    return record(result, "Nextafter", (a, lambda g, a, b: g * (a != b), a, b), (b, zeroed))


@operator("heaviside", inplace=True)
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    require_real("heaviside", input, values)
    if input._dtype is not values._dtype:
        raise RuntimeError("heaviside is not yet implemented for tensors with different dtypes.")
    return values.where(input == 0, cast(input > 0, input._dtype))


@operator("ldexp", inplace=True)
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    if other._dtype._category > dtypes.INTEGER or not input._dtype.is_floating_point:
        return input * 2.0 ** cast(other, result_type(floating(input), other))
    exponents = np.clip(other._array.astype(np.int64), -9999, 9999).astype(np.int32)
    result = wrap(np.ldexp(input._array, exponents))
    return record(result, "Ldexp", (input, lambda g, n: ldexp(g, n), other))


@operator("frexp")
def frexp(input: Tensor) -> Any:
    require_floating("frexp", input)
    mantissa, exponent = map(wrap, np.frexp(input._array))
    record(mantissa, "Frexp", (input, lambda g, n: ldexp(g, -n), exponent))
    return return_type("frexp", "mantissa", "exponent")(mantissa, exponent)

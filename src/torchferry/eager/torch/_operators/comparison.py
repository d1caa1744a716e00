"""Comparisons, logic and bitwise operators. None has a gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core import (
    Array,
    Operand,
    Tensor,
    array_as,
    dtypes,
    floating,
    in_place_form,
    number,
    operator,
    promoted,
    require_real,
    result_type,
    wrap,
)
from .._core.python_operators import python_operator


def _compared(input: Tensor, other: Operand) -> tuple[Any, Any]:
    """Rounded to their common type, so that a half 0.1 equals 0.1."""
    if dtypes.bfloat16 in (input._dtype, getattr(other, "_dtype", None)):
        common = result_type(input, other)
        a, b = (dtypes.converted(array_as(it, common), dtypes.float64) for it in (input, other))
        return a, b
    return promoted(input, other)


def _comparison(name: str, alias: str | None, function: np.ufunc) -> None:
    def compare(input: Tensor, other: Operand) -> Tensor:
        if name not in ("eq", "ne"):
            require_real(name, input, other)
        return wrap(function(*_compared(input, other)))

    public = operator(*filter(None, (name, alias)), inplace=True, structural=True)(compare)
    python_operator(name, public, reflects=False)


_comparison("eq", None, np.equal)
_comparison("ne", "not_equal", np.not_equal)
_comparison("lt", "less", np.less)
_comparison("le", "less_equal", np.less_equal)
_comparison("gt", "greater", np.greater)
_comparison("ge", "greater_equal", np.greater_equal)


@operator("equal")
def equal(input: Tensor, other: Tensor) -> bool:
    return input.shape == other.shape and bool(np.equal(*promoted(input, other)).all())


@operator("isclose")
def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    if input._dtype is not other._dtype:
        names = dtypes.SCALAR_NAMES
        raise RuntimeError(f"{names[input._dtype]} did not match {names[other._dtype]}")
    if rtol < 0 or atol < 0:
        raise RuntimeError("rtol and atol must be greater than or equal to zero")
    close = input._array == other._array
    a, b = floating(input)._array, floating(other)._array
    error = abs(a - b)
    close = close | (np.isfinite(error) & (error <= number(atol) + abs(number(rtol) * b)))
    return wrap(close | (np.isnan(a) & np.isnan(b)) if equal_nan else close)


@operator("allclose")
def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    return bool(isclose(input, other, rtol, atol, equal_nan)._array.all())


def _predicate(name: str, test: Callable[[Array], Any], **options: bool) -> None:
    def predicate(input: Tensor) -> Tensor:
        return wrap(test(input._array))

    operator(name, **options)(predicate)


_predicate("isnan", np.isnan)
_predicate("isinf", np.isinf)
_predicate("isfinite", np.isfinite)
_predicate("isposinf", np.isposinf)
_predicate("isneginf", np.isneginf)
_predicate("isreal", lambda array: array.imag == 0)
_predicate("signbit", np.signbit)
_predicate("logical_not", np.logical_not, inplace=True)


def _logical(function: np.ufunc) -> None:
    def logical(input: Tensor, other: Tensor) -> Tensor:
        return wrap(function(input._array, other._array))

    operator(function.__name__, inplace=True)(logical)


for _function in (np.logical_and, np.logical_or, np.logical_xor):
    _logical(_function)


def _on_integers(name: str, function: np.ufunc, symbol: str | None, booleans: bool) -> None:
    def on_integers(input: Operand, other: Operand) -> Tensor:
        common = result_type(input, other)
        if common._category > dtypes.INTEGER or (common is dtypes.bool and not booleans):
            kind = dtypes.SCALAR_NAMES[common]
            raise NotImplementedError(f"\"{name}\" not implemented for '{kind}'")
        return wrap(function(array_as(input, common), array_as(other, common)))

    public = operator(name, inplace=True, structural=True)(on_integers)
    if symbol:
        python_operator(symbol, public, in_place_form(public))


_on_integers("bitwise_and", np.bitwise_and, "and", True)
_on_integers("bitwise_or", np.bitwise_or, "or", True)
_on_integers("bitwise_xor", np.bitwise_xor, "xor", True)
_on_integers("bitwise_left_shift", np.left_shift, "lshift", False)
_on_integers("bitwise_right_shift", np.right_shift, "rshift", False)
_on_integers("gcd", np.gcd, None, False)
_on_integers("lcm", np.lcm, None, False)


@operator("bitwise_not", "Tensor.__invert__", inplace=True, structural=True)
def bitwise_not(input: Tensor) -> Tensor:
    if input._dtype._category > dtypes.INTEGER:
        raise TypeError("~ (operator.invert) is only implemented on integer and Boolean tensors")
    return wrap(np.invert(input._array))

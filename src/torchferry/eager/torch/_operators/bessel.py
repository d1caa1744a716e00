"""Bessel's and Airy's functions, and orthogonal polynomials.

As in PyTorch, only i0, i1 and their scaled forms have derivatives.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core import Operand, Tensor, dtypes, operator, record, wrap
from .special import mapped, real_input, real_pair


@operator("i0", "special.i0", inplace=True)
def i0(input: Tensor) -> Tensor:
    x = real_input("i0", input)
    return record(mapped("bessel_i", x._array, order=0), "I0", (x, lambda grad, x: grad * i1(x), x))


@operator("special.i0e")
def i0e(input: Tensor) -> Tensor:
    x = real_input("i0e", input)
    y = mapped("scaled_bessel_i", x._array, order=0)
    return record(y, "SpecialI0E", (x, lambda grad, x, y: grad * (i1e(x) - x.sign() * y), x, y))


def _through_order_one(grad: Tensor, x: Tensor, result: Tensor, is_scaled: bool) -> Any:
    eps = dtypes.finfo(x._dtype).eps
    is_tiny = ~(x.abs() > eps)
    x = x.masked_fill(is_tiny, eps)
    slope = i0e(x) - result * (x.sign() + 1 / x) if is_scaled else i0(x) - result / x
    return grad * slope.masked_fill(is_tiny, 0.5)


@operator("special.i1")
def i1(input: Tensor) -> Tensor:
    x = real_input("i1", input)
    result = mapped("bessel_i", x._array, order=1)
    return record(result, "SpecialI1", (x, _through_order_one, x, result, False))


@operator("special.i1e")
def i1e(input: Tensor) -> Tensor:
    x = real_input("i1e", input)
    result = mapped("scaled_bessel_i", x._array, order=1)
    return record(result, "SpecialI1E", (x, _through_order_one, x, result, True))


@operator("special.spherical_bessel_j0")
def spherical_bessel_j0(input: Tensor) -> Tensor:
    x = real_input("spherical_bessel_j0", input)._array
    return wrap(np.where(x == 0, 1, np.where(np.isinf(x), 0, np.sin(x) / x)))


def _register_function(name: str, function: str, order: int | None = None) -> None:
    @operator(f"special.{name}")
    def special(input: Tensor) -> Tensor:
        return mapped(function, real_input(name, input)._array, order=order)


def _register_polynomial(family: str, letter: str, is_shifted: bool = False) -> None:
    name = f"{'shifted_' * is_shifted}{family}_polynomial_{letter}"

    @operator(f"special.{name}")
    def polynomial(input: Operand, n: Operand) -> Tensor:
        x, degree = (each._array for each in real_pair(name, input, n))
        return mapped(f"{family}_{letter}", np.asarray(x + x - 1) if is_shifted else x, degree)


_register_function("airy_ai", "airy_ai")
for _order in (0, 1):
    _register_function(f"bessel_j{_order}", "bessel_j", _order)
    _register_function(f"bessel_y{_order}", "bessel_y", _order)
    _register_function(f"modified_bessel_i{_order}", "bessel_i", _order)
    _register_function(f"modified_bessel_k{_order}", "bessel_k", _order)
    _register_function(f"scaled_modified_bessel_k{_order}", "scaled_bessel_k", _order)
for _letter in "tuvw":
    _register_polynomial("chebyshev", _letter)
    _register_polynomial("chebyshev", _letter, is_shifted=True)
_register_polynomial("hermite", "h")
_register_polynomial("hermite", "he")
_register_polynomial("laguerre", "l")
_register_polynomial("legendre", "p")

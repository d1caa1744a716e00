"""Special functions. Each is a C routine that computes in doubles."""

import functools
import math

from torchferry.ir.dtype import DType
from torchferry.ir.scalar import Expr, apply, where
from torchferry.lower.operators.elementwise import arithmetic, pointwise
from torchferry.lower.routines import BESSEL, GAMMA, GAUSSIAN, POLYNOMIALS
from torchferry.runtime.modules import CModule


def _calls(names: str, module: CModule, function: str, *leading: int) -> None:
    pointwise(names, functools.partial(apply, module.function(function), *leading))


_calls("lgamma", GAMMA, "tf_lgamma")
_calls("digamma", GAMMA, "tf_digamma")
_calls("polygamma", GAMMA, "tf_polygamma")
_calls("igamma", GAMMA, "tf_lower_gamma")
_calls("igammac", GAMMA, "tf_upper_gamma")
_calls("special_zeta special_zeta.self_scalar special_zeta.other_scalar", GAMMA, "tf_zeta")
_calls("erfinv", GAUSSIAN, "tf_erfinv")
_calls("special_erfcx", GAUSSIAN, "tf_erfcx")
_calls("special_ndtri", GAUSSIAN, "tf_ndtri")
_calls("special_airy_ai", BESSEL, "tf_airy_ai")
for _order, _short_name in enumerate(("i0", "special_i1")):
    _calls(f"special_bessel_j{_order}", BESSEL, "tf_bessel_j", _order)
    _calls(f"special_bessel_y{_order}", BESSEL, "tf_bessel_y", _order)
    _calls(f"special_modified_bessel_i{_order} {_short_name}", BESSEL, "tf_bessel_i", _order)
    _calls(f"special_modified_bessel_k{_order}", BESSEL, "tf_bessel_k", _order)
    _calls(f"special_i{_order}e", BESSEL, "tf_scaled_bessel_i", _order)
    _calls(f"special_scaled_modified_bessel_k{_order}", BESSEL, "tf_scaled_bessel_k", _order)


@arithmetic("special_spherical_bessel_j0")
def spherical_bessel(x: Expr) -> Expr:
    size = apply("abs", x)
    return where(size <= 0, 1, where(size >= math.inf, 0, apply("sin", x) / x))


def _register_polynomial(family: str, letter: str, is_shifted: bool = False) -> None:
    name = f"special_{'shifted_' * is_shifted}{family}_polynomial_{letter}"

    @arithmetic(f"{name} {name}.x_scalar {name}.n_scalar")
    def polynomial(x: Expr, degree: Expr) -> Expr:
        point = x + x - 1 if is_shifted else x
        return apply(
            POLYNOMIALS.function(f"tf_{family}_{letter}"), point, degree, x.dtype == DType.float32
        )


for _letter in "tuvw":
    _register_polynomial("chebyshev", _letter)
    _register_polynomial("chebyshev", _letter, is_shifted=True)
_register_polynomial("hermite", "h")
_register_polynomial("hermite", "he")
_register_polynomial("laguerre", "l")
_register_polynomial("legendre", "p")

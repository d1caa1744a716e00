"""Special functions. Each is a C routine that computes in doubles."""

import functools
import math

from torchferry.ir.dtype import DType
from torchferry.ir.scalar import Expr, apply, where
from torchferry.lower.operators.elementwise import arithmetic
from torchferry.lower.routines import BESSEL, GAMMA, GAUSSIAN, POLYNOMIALS

_ROUTINES = {
    "lgamma": GAMMA.function("tf_lgamma"),
    "digamma": GAMMA.function("tf_digamma"),
    "polygamma": GAMMA.function("tf_polygamma"),
    "igamma": GAMMA.function("tf_lower_gamma"),
    "igammac": GAMMA.function("tf_upper_gamma"),
    "special_zeta special_zeta.self_scalar special_zeta.other_scalar": GAMMA.function("tf_zeta"),
    "erfinv": GAUSSIAN.function("tf_erfinv"),
    "special_erfcx": GAUSSIAN.function("tf_erfcx"),
    "special_ndtri": GAUSSIAN.function("tf_ndtri"),
    "special_airy_ai": BESSEL.function("tf_airy_ai"),
}
_BESSEL_ROUTINES = {
    "special_bessel_j{0}": BESSEL.function("tf_bessel_j"),
    "special_bessel_y{0}": BESSEL.function("tf_bessel_y"),
    "special_modified_bessel_i{0}": BESSEL.function("tf_bessel_i"),
    "special_modified_bessel_k{0}": BESSEL.function("tf_bessel_k"),
    "special_i{0}e": BESSEL.function("tf_scaled_bessel_i"),
    "special_scaled_modified_bessel_k{0}": BESSEL.function("tf_scaled_bessel_k"),
}

for _names, _routine in _ROUTINES.items():
    arithmetic(_names)(functools.partial(apply, _routine))
for _order, _short_name in enumerate(("i0", "special_i1")):
    arithmetic(_short_name)(functools.partial(apply, BESSEL.function("tf_bessel_i"), _order))
    for _names, _routine in _BESSEL_ROUTINES.items():
        arithmetic(_names.format(_order))(functools.partial(apply, _routine, _order))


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

"""Scalar functions, element by element: against mpmath for digits, and eager for odd cases."""

import math

import mpmath as mp
import numpy as np
import pytest
import torch
from torch import special
from torch.export import Dim

import torchferry

ODD = [-math.inf, -3.0, -1.5, -1.0, -0.0, 0.0, 0.25, 1.0, 2.0, 7.5, math.inf, math.nan]


def spread(low, high, count=40):
    return np.geomspace(low, high, count)


def both_signs(points):
    return np.concatenate([points, -points])


def ndtri(p):
    return mp.findroot(
        lambda x: mp.log(mp.ncdf(x) / p), special.ndtri(torch.tensor(np.float64(p))).item()
    )


WIDE = np.concatenate([spread(1e-300, 1e300, 9), spread(0.01, 600, 70)])
NARROW = WIDE[WIDE < 700]
# Each has its reference, its points, and the size below which only the absolute error counts.
FUNCTIONS = {
    "gammaln": (mp.loggamma, np.append(WIDE, [1 + 1e-9, 2 - 1e-9]), 0),
    "digamma": (mp.digamma, np.append(WIDE, -spread(0.01, 99.3)), 1),
    "erfinv": (
        mp.erfinv,
        both_signs(np.append(spread(1e-9, 0.999, 60), 1 - spread(1e-15, 0.6))),
        0,
    ),
    "ndtri": (ndtri, np.append(spread(1e-300, 0.01), np.linspace(0.01, 0.999, 40)), 0),
    "erfcx": (lambda x: mp.exp(x * x) * mp.erfc(x), np.append(spread(0.01, 1e4), [-26, -1]), 0),
    "i0": (lambda x: mp.besseli(0, x), both_signs(NARROW), 0),
    "i1e": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), both_signs(NARROW), 0),
    "modified_bessel_k0": (lambda x: mp.besselk(0, x), NARROW[::2], 0),
    "scaled_modified_bessel_k1": (lambda x: mp.besselk(1, x) * mp.exp(x), NARROW[::2], 0),
    "bessel_j0": (mp.j0, both_signs(NARROW), 0.1),
    "bessel_j1": (mp.j1, both_signs(NARROW), 0.1),
    "bessel_y0": (lambda x: mp.bessely(0, x), NARROW, 0.1),
    "bessel_y1": (lambda x: mp.bessely(1, x), NARROW[3:], 0.1),
    "airy_ai": (mp.airyai, both_signs(spread(0.1, 9)), 0.1),
}
OTHERS = """i1 i0e modified_bessel_i0 modified_bessel_i1 modified_bessel_k1 log_ndtr
    scaled_modified_bessel_k0 spherical_bessel_j0"""


def assert_close(got, expected, tolerance, floor=0, label=""):
    got, expected = np.asarray(got), np.asarray(expected, dtype=np.asarray(got).dtype)
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance * floor, err_msg=label)


def exactly(function, *columns):
    with mp.workdps(40):
        return [float(function(*map(mp.mpf, row))) for row in zip(*columns, strict=True)]


def everything(x, y):
    results = {name: getattr(special, name)(x) for name in (*FUNCTIONS, *OTHERS.split())}
    results |= {f"polygamma{n}": special.polygamma(n, x) for n in (1, 2, 5)}
    pairs = "gammainc", "gammaincc", "zeta"
    return results | {name: getattr(special, name)(x, y) for name in pairs}


@pytest.fixture(scope="module")
def evaluate():
    example, n = torch.rand(5, dtype=torch.float64), Dim("n", max=999)
    lib = torchferry.compile(everything, (example, example + 1), dynamic_shapes=({0: n}, {0: n}))
    session = lib.session()
    return lambda x, y=None: {
        name: result.numpy()
        for name, result in session(torch.tensor(x), torch.tensor(x if y is None else y)).items()
    }


@pytest.mark.parametrize("name", FUNCTIONS)
def test_doubles_are_good_to_fourteen_digits(evaluate, name):
    reference, points, floor = FUNCTIONS[name]
    assert_close(evaluate(points)[name], exactly(reference, points), 1e-14, floor)


def test_polygamma_zeta_and_lgamma_below_zero(evaluate):
    points = np.append(spread(1e-5, 1e9), -spread(0.01, 9.3, 20))
    got = evaluate(points)
    for n in (1, 2, 5):
        assert_close(got[f"polygamma{n}"], exactly(lambda x, n=n: mp.psi(n, x), points), 1e-14)
    assert_close(got["gammaln"], exactly(lambda x: mp.loggamma(x).real, points), 1e-14, 1)
    s, q = (grid.ravel() for grid in np.meshgrid(1 + spread(1e-6, 11, 9), spread(1e-3, 90, 9)))
    assert_close(evaluate(s, q)["zeta"], exactly(mp.zeta, s, q), 1e-14)
    far = evaluate(np.array([2.0]), np.array([-1e15 - 0.5]))["zeta"]
    assert_close(far, [math.pi**2], 1e-14)


def test_incomplete_gamma_in_both_tails(evaluate):
    shapes, steps = [1e-9, 0.3, 1, 4.5, 12, 300, 9e4, 2e5], [-9, -1, -0.1, 0, 0.5, 1.1, 3, 12]
    a, step = (grid.ravel() for grid in np.meshgrid(shapes, steps))
    x = np.where(step > 0, a + step * np.sqrt(a + 1), a * np.exp(step / np.sqrt(a + 1)))
    got = evaluate(a, x)

    def upper(a, x):
        return mp.gammainc(a, x, regularized=True)

    assert_close(got["gammaincc"], exactly(upper, a, x), 1e-12)
    assert_close(got["gammainc"], exactly(lambda a, x: 1 - upper(a, x), a, x), 1e-12)
    assert_close(evaluate(np.array([5e-324]), np.array([0.5]))["gammainc"], [1], 1e-14)


def test_poles_infinities_and_nan_are_as_in_eager(evaluate):
    x, y = (grid.ravel() for grid in np.meshgrid(ODD, ODD))
    got, expected = evaluate(x, y), everything(torch.tensor(x), torch.tensor(y))
    # Here eager gives some number above 1e30, and NaN for zeta's limit of 0 or 1.
    expected["polygamma1"][expected["polygamma1"] > 1e30] = math.inf
    expected["zeta"][(x == math.inf) & (y > 1) & (y < math.inf)] = 0
    for name, result in expected.items():
        assert_close(got[name], result, 1e-5, 1e-9, name)


def test_orthogonal_polynomials():
    names = [name for name in dir(special) if "_polynomial_" in name]

    def model(x, degree):
        return [getattr(special, name)(x, degree) for name in names]

    x = torch.tensor([*ODD, -0.7, 0.9], dtype=torch.float64)[:, None]
    degree = torch.tensor([-1, -0.5, 0, 1, 2.7, 3, 9, 40, 41, 2000], dtype=torch.float64)
    got = torchferry.compile(model, (torch.zeros_like(x), degree)).session()(x, degree)
    for name, own, expected in zip(names, got, model(x, degree), strict=True):
        assert_close(own.numpy(), expected, 1e-9, 1, name)


def test_sine_and_cosine_of_any_float():
    bits = np.random.default_rng(0).integers(2**32, size=200_000, dtype=np.uint32)
    quarters = np.arange(1, 9999) * math.pi / 2
    x = np.concatenate([bits.view(np.float32), np.float32(quarters), np.float32(ODD)])
    lib = torchferry.compile(lambda x: (x.sin(), x.cos()), (torch.ones(len(x)),))
    wide = torch.from_numpy(x).double()
    for portable in (False, True):
        sine, cosine = lib.session(portable=portable)(torch.from_numpy(x))
        assert_close(sine.numpy(), wide.sin(), 2**-23)
        assert_close(cosine.numpy(), wide.cos(), 2**-23)
        assert sine.numpy()[x == 0].tobytes() == x[x == 0].tobytes()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_functions_of_the_representation(dtype):
    def model(x, n):
        y, m = x[:, None], n[:, None]
        exact = (
            *(torch.nextafter(x, y), *x.frexp(), x.expand(len(n), -1).ldexp(m), x.signbit()),
            *(x.round(decimals=2), x.round(decimals=-1), x.angle(), x.fmax(y), x.copysign(y)),
            *(n.gcd(m), n.lcm(m), n << m, n >> m, n.char() >> m.char(), n.int() << 31),
        )
        return exact, (x.hypot(y), y.ldexp(x), x.lgamma(), n.ldexp(m % 5))

    limits = torch.finfo(dtype)
    x = [*ODD, 0.125, -25, limits.max, limits.tiny, limits.tiny / 64, limits.max / 3]
    x, n = torch.tensor(x, dtype=dtype), torch.tensor([-2000, -140, -12, -1, 0, 1, 6, 63, 64, 200])
    exact, rounded = torchferry.compile(model, (x * 0, n * 0)).session()(x, n)
    expected = model(x, n)
    torch.testing.assert_close(exact, expected[0], rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(rounded, expected[1], rtol=4 * limits.eps, atol=0, equal_nan=True)

"""The simulated GPU takes subnormal numbers for zero, and no shader's result may show it."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils import _pytree as pytree

from tests.support.metal.shader_runs import compiled, on_gpu

pytestmark = pytest.mark.slow

LEAST = 2.0**-149
DEPTHWISE = torch.linspace(-1, 2, 72).view(8, 1, 3, 3)
UNARY = """
    abs neg sqrt rsqrt exp expm1 log log1p log2 log10 erf sin cos tan asin atan sinh tanh asinh
    atanh floor ceil trunc round relu sign reciprocal sigmoid
"""
BINARY = "add sub mul div maximum minimum pow fmod atan2 copysign eq ne lt le"


def formulas(x, y):
    results = [getattr(torch, name)(x) for name in UNARY.split()]
    results += [getattr(torch, name)(x, y).float() for name in BINARY.split()]
    results += [flag.float() for flag in (x.bool(), x == 0, x != 0, x > 0, x >= 0, x < 0, x <= 0)]
    return torch.stack([*results, x.clamp(-1e-41, 6), x * 1e-40])


def test_each_function_is_right_for_each_pair_of_sizes():
    sizes = [0, LEAST, 3e-44, 7e-41, 1e-38, 1.3e-38, 3e-30, 1e-20, 2e-19, 0.7, 1, 2, 95, 1e20, 2e38]
    numbers = torch.tensor([*sizes, torch.inf, torch.nan])
    x, y = torch.cartesian_prod(*[torch.cat([numbers, -numbers])] * 2).T.contiguous()
    ((got,),) = on_gpu(compiled(formulas, (torch.rand_like(x), torch.rand_like(y))), [(x, y)])
    names = [
        *(UNARY + BINARY).split(),
        *["bool", "==", "!=", ">", ">=", "<", "<="],
        "clamp",
        "constant",
    ]
    # Eager's own fmod overflows on such quotients in float32.
    expected, exact = formulas(x, y), formulas(x.double(), y.double()).float()
    for name, ours, eager, rounded in zip(names, got, expected, exact, strict=True):
        wanted = rounded if name == "fmod" else eager
        wrong = ~torch.isclose(ours, wanted, rtol=1e-5, atol=LEAST, equal_nan=True)
        assert not wrong.any(), (name, x[wrong], y[wrong], ours[wrong], wanted[wrong])


def layers(tiny, small, plain):
    """`tiny` is subnormal, and so are the products of `small`."""
    image, filters = tiny.view(1, 8, 8, 40), plain[:8, :9].reshape(8, 1, 3, 3)
    heads = [x.view(1, 2, 32, 40) for x in (tiny, plain)]
    return {
        "tiled": (tiny @ plain.T, small @ small.T, (plain * 1e37) @ tiny.T + plain[:, :1]),
        "vector": (tiny[:1] @ plain.T, small[:2] @ small.T),
        "epilogue": (tiny @ plain[:40] + tiny).relu(),
        "convolution": (
            F.conv2d(image, DEPTHWISE, groups=8),
            F.conv2d(image, filters.transpose(0, 1)),
        ),
        "totals": (tiny.sum(), tiny.mean(0), tiny.cumsum(1), small[:, :2].prod(1)),
        "extremes": (tiny.amax(1), tiny.argmax(), tiny.argmin(0), F.max_pool2d(image, 2)),
        "softmax": (plain - 95 * (torch.arange(40) > 0)).softmax(1).log(),
        "norms": (F.layer_norm(tiny.view(2, -1), [1280]), F.layer_norm(small, [40], eps=0)),
        "attention": (
            F.scaled_dot_product_attention(heads[1], heads[1], heads[0]),
            F.scaled_dot_product_attention(heads[0] * 10, heads[1] * 1e37, heads[1]),
        ),
    }


def test_sums_and_products_keep_what_underflows():
    torch.manual_seed(0)
    tiny, small, plain = (torch.randn(64, 40) * scale for scale in (3e-39, 3e-20, 1))
    plain = plain.clamp(-1.5, 1.5)
    lib = compiled(layers, tuple(torch.randn(3, 64, 40) * 1e-3))
    expected, _ = pytree.tree_flatten_with_path(layers(tiny, small, plain))
    for family in (7, 5):
        (results,) = on_gpu(lib, [(tiny, small, plain)], family=family)
        for got, (path, wanted) in zip(results, expected, strict=True):
            error = (got.double() - wanted.double()).abs().max()
            assert error <= 1e-4 * wanted.double().abs().max(), pytree.keystr(path)

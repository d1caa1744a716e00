"""Special functions far from op_db's samples, and in layouts that the library cannot read."""

import math

import numpy as np
import pytest
import torch

from tests.support.eager import assert_same, on_ours, seeded

SIZES = np.concatenate([np.logspace(-37, 37, 3000), np.linspace(0, 12, 3001)])
NEAR_ONE = 1 - np.logspace(-7.3, 0, 2000)
POINTS = np.concatenate([SIZES, NEAR_ONE, 2 - NEAR_ONE, 1 + NEAR_ONE, [math.inf, math.nan]])


@pytest.mark.parametrize("name", ["erf", "erfc", "erfinv", "lgamma"])
def test_vector_code_is_exact_to_a_few_bits(name):
    x = torch.from_numpy(np.concatenate([POINTS, -POINTS])).float()
    exact = getattr(x.double(), name)().float()
    ours = on_ours(lambda x: getattr(x, name)(), x)
    np.testing.assert_allclose(ours, exact, rtol=6e-7, atol=1e-40)


def test_trigamma_of_doubles():
    x = torch.from_numpy(SIZES[SIZES > 0])
    ours = on_ours(lambda x: x.polygamma(1), x)
    np.testing.assert_allclose(ours, torch.special.zeta(2, x), rtol=1e-14)


def test_layouts():
    def results():
        x = seeded(4, 6, 5).abs()
        views = x.permute(2, 0, 1), x[:, ::2, 1:], x[:1].expand(3, 6, 5), x[0, 0, 0], x[:0]
        pairs = [(view, x[0, 0, 1]) for view in views] + [
            (x[:, :1], x[0]),
            (x[0].t(), x[1].t() + 1),
        ]
        return [view.lgamma() for view in views], [torch.igamma(*pair) for pair in pairs]

    assert_same(results)


@pytest.mark.parametrize("name", ["xlogy", "xlog1py"])
def test_products_with_logarithms_at_their_edges(name):
    def results():
        edges = torch.tensor([-2, -1, 0, 0.5, math.inf, math.nan])
        x, y = (
            each.clone().requires_grad_() for each in torch.broadcast_tensors(edges[:, None], edges)
        )
        result = getattr(torch.special, name)(x, y)
        return result, torch.autograd.grad(result.sum(), (x, y))

    assert_same(results)


@pytest.mark.parametrize("eps", [None, 0.2, 0.6])
def test_logit_at_its_edges(eps):
    def results():
        x = torch.tensor([-1, 0, 0.1, 0.5, 0.9, 1, 2], requires_grad=True)
        result = x.logit(eps)
        return result, torch.autograd.grad(result.sum(), x)

    assert_same(results)

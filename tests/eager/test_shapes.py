"""Reductions, sorting, searching and scattering, in the cases that op_db has no sample of."""

import math
import tracemalloc

import numpy as np
import pytest
import torch

from tests.support.eager import assert_same, assert_same_error, on_ours, seeded

NAN, INF = math.nan, math.inf


def awkward():
    """Ties, NaN, infinities and zeros."""
    return torch.tensor(
        [
            [2.0, 1.0, 2.0, 1.0, 0.5, 2.0],
            [1.0, NAN, 3.0, -1.0, NAN, 3.0],
            [-INF, 0.0, INF, 0.0, -INF, 4.0],
            [-INF, -INF, -INF, -INF, -INF, -INF],
        ]
    )


def with_gradient(function, x):
    x = x.detach().requires_grad_()
    result = function(x)
    first = result[0] if isinstance(result, tuple) else result
    return result, torch.autograd.grad(first, x, seeded(*first.shape, seed=1).to(first.dtype))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.max(),
        lambda x: x[0].max(),
        lambda x: x.max(1),
        lambda x: x.t().min(0, True),
        lambda x: x.amax(1),
        lambda x: x.logsumexp(1),
        lambda x: x.sort(stable=True),
        lambda x: x.t().sort(dim=0, descending=True, stable=True),
        lambda x: x.cummax(1),
        lambda x: x.cummin(0),
        lambda x: x.median(),
        lambda x: x.nanmedian(),
        lambda x: x.median(1),
        lambda x: x.nanmedian(1),
        lambda x: x[[0, 2, 3]].mode(1),
        lambda x: x[:2].quantile(torch.tensor([0.0, 0.3, 1.0]), 1),
        lambda x: x[:2].nanquantile(0.3, 1, interpolation="nearest"),
        lambda x: x[:2].nanmean(1),
        lambda x: x[:1, :1].std(1, correction=0),
    ],
)
def test_ties_and_nan(function):
    assert_same(lambda: with_gradient(function, awkward()))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.argmax(1),
        lambda x: x.argmin(),
        lambda x: x.kthvalue(5).values,
        lambda x: x.topk(3).values,
        lambda x: x.repeat(1, 20).topk(50).values,
        lambda x: x.repeat(1, 20).topk(90, largest=False).values,
        lambda x: x.repeat(1, 20).topk(0),
        lambda x: x.unique(return_counts=True),
        lambda x: x.unique_consecutive(True, True),
        lambda x: x[[2, 0, 2, 3]].unique(True, True, True, 0),
        lambda x: x.logcumsumexp(1),
        lambda x: x.all(()),
        lambda x: x.tril(2**40),
        lambda x: torch.isin(x, x[1]),
        lambda x: torch.searchsorted(x.sort().values, x),
        lambda x: torch.bucketize(x, x[1].sort().values, right=True),
        lambda x: torch.bucketize(x, x[2].sort().values),
        lambda x: x.histc(4, -1, 3),
        lambda x: x.histogram(4, range=(-1, 3)),
        lambda x: x[0].scatter_reduce(0, torch.tensor([0, 0, 1, 1, 3, 3]), x[1], "amax"),
    ],
)
def test_special_values(function):
    assert_same(lambda: function(awkward()))


@pytest.mark.parametrize(
    "function",
    [
        lambda: torch.tril_indices(5, 3, -1),
        lambda: torch.tril_indices(3, 5, 9, dtype=torch.int32),
        lambda: torch.triu_indices(5, 3, -1),
        lambda: torch.triu_indices(3, 5, 2),
        lambda: torch.triu_indices(0, 2),
        lambda: torch.zeros(8, 3).fill_diagonal_(1, wrap=True),
        lambda: torch.zeros(3, 3, 3).fill_diagonal_(2),
        lambda: torch.repeat_interleave(torch.tensor([1, 0, 2])),
        lambda: torch.repeat_interleave(torch.zeros(0, 2), 3, 0),
        lambda: torch.unravel_index(torch.tensor([[5], [23]]), (2, 3, 4)),
        lambda: torch.bincount(torch.tensor([1, 3, 1]), torch.tensor([1, 2, 3]), 6),
        lambda: torch.bincount(torch.zeros(0, dtype=torch.uint8), minlength=2),
        lambda: torch.zeros(0).histc(3),
        lambda: torch.zeros(0).unique(True, True, True),
        lambda: torch.zeros(0, 3).logsumexp(0),
        lambda: torch.zeros(0, 3).amax(1),
        lambda: torch.zeros(0).median(),
        lambda: torch.tensor(3.0).topk(1),
        lambda: torch.tensor(3.0).roll(1),
        lambda: torch.tensor([200, 200], dtype=torch.uint8).cumsum_(0),
        lambda: torch.max(torch.tensor([1, 5]), other=torch.tensor(2.5)),
        lambda: seeded(3, 4).max(axis=1, keepdims=True),
        lambda: seeded(3, 4).max(torch.tensor(1)),
        lambda: seeded(3, 4).var(np.int64(1), False),
        lambda: seeded(3, 4).amax(np.int64(1)),
        lambda: (seeded(3, 4) > 0).any(np.int64(1)),
        lambda: seeded(4).expand(3, 4).gather(0, torch.tensor([[2, 0]], dtype=torch.int32)),
        lambda: seeded(3, 4).take_along_dim(torch.tensor([[-1]]), 1),
        lambda: seeded(6, 8)[1::2, ::3].t().scatter_(0, torch.tensor([[2, 0], [1, 1]]), 7),
        lambda: seeded(6, 8)[1::2, ::3].index_add_(1, torch.tensor([2, 2]), seeded(3, 2), alpha=2),
        lambda: torch.zeros(2).scatter_(0, torch.tensor([1, 1, 1]), seeded(3)),
        lambda: torch.tensor([-3]).scatter_reduce(0, torch.tensor([0]), torch.tensor([0]), "mean"),
    ],
)
def test_unusual_arguments(function):
    assert_same(function)


@pytest.mark.parametrize("position", [-1, 3, 2**32, -(2**40)])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, index: x.gather(0, index),
        lambda x, index: x.index_select(0, index),
        lambda x, index: x.scatter(0, index, 1),
        lambda x, index: x.scatter_add(0, index, x),
        lambda x, index: x.index_add(0, index, x[:1]),
        lambda x, index: x.index_copy(0, index, x[:1]),
        lambda x, index: x.take(index * 4),
        lambda x, index: x.index_fill(0, index * 4, 1),
    ],
)
def test_an_index_out_of_range_is_an_error(function, position):
    assert_same_error(lambda: function(seeded(3), torch.tensor([position])))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.var(0),
        lambda x: x.cumsum(0)[-1],
        lambda x: x.nansum(0),
        lambda x: x.logsumexp(0),
    ],
)
def test_long_reductions_stay_accurate(function):
    def both():
        x = seeded(200_000, 2) + 1000
        return function(x), function(x.double())

    np.testing.assert_allclose(*on_ours(both), rtol=2e-7)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, index: x.scatter_(0, index[None], 1),
        lambda x, index: x.scatter_add_(0, index[None], torch.ones(1, 2)),
        lambda x, index: x.scatter_reduce_(0, index[None], torch.ones(1, 2), "mean"),
        lambda x, index: x.index_add_(0, index, torch.ones(2, x.shape[1])),
        lambda x, index: x.index_fill_(0, index, 1),
        lambda x, index: x.put_(index, torch.ones(2), True),
        lambda x, index: x.index_select(0, index),
        lambda x, index: x.gather(0, index[None]),
        lambda x, index: x.take(index),
    ],
)
def test_a_few_elements_of_a_large_tensor_need_no_copy_of_it(function):
    def peak():
        x, index = torch.zeros(1000, 1000), torch.tensor([900, 5])
        tracemalloc.start()
        try:
            function(x, index), function(x[:, ::2].t().t(), index)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert on_ours(peak) < 200_000


def with_zeros():
    x = seeded(3, 5, dtype="float64")
    x[0, 1] = x[1, 0] = x[1, 3] = 0
    return x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.cumprod(1),
        lambda x: x.prod(1),
        lambda x: x.logcumsumexp(1),
        lambda x: x[:2].as_strided_scatter(x[2, :2], (2,), (3,), 1),
        lambda x: x[0].scatter(0, torch.tensor([3, 1]), x[2]),
        lambda x: x[0].scatter_reduce(0, torch.tensor([3, 3]), x[2], "mean", include_self=False),
        lambda x: torch.segment_reduce(x[2], "max", offsets=torch.tensor([1, 3, 4])),
        lambda x: x.clone().fill_diagonal_(3).square(),
    ],
)
def test_derivatives_match_finite_differences(function):
    """PyTorch gets some of these wrong, or refuses them."""

    def derivatives():
        def value(x):
            result = function(x)
            return (result * torch.arange(result.numel()).reshape(result.shape).sub(1)).sum()

        def slope(x, create_graph):
            (grad,) = torch.autograd.grad(value(x), x, create_graph=create_graph)
            return (grad * direction).sum() + 0 * x.sum()

        x, direction = with_zeros().requires_grad_(), seeded(3, 5, seed=2, dtype="float64")
        above, below = x + 1e-4 * direction, x - 1e-4 * direction
        curvature = (torch.autograd.grad(slope(x, True), x)[0] * direction).sum()
        estimates = value(above) - value(below), slope(above, False) - slope(below, False)
        return torch.stack([slope(x, False), curvature]), torch.stack(estimates) / 2e-4

    np.testing.assert_allclose(*on_ours(derivatives), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda: seeded(900, 3).amax(-1, True),
        lambda: seeded(30, 30, 3).logsumexp(-1),
        lambda: seeded(2, 3, 300).index_add(1, torch.tensor([2, 2]), seeded(2, 2, 300), alpha=2),
        lambda: seeded(3, 600).index_add(0, torch.tensor([0, 2, 0]), seeded(3, 600, seed=1)),
        lambda: seeded(2000, 3).gather(1, seeded(2000, 2).argsort()),
        lambda: seeded(70, 70).triu(3),
    ],
)
def test_the_methods_for_large_tensors(function):
    assert_same(function)


@pytest.mark.parametrize(
    "function",
    [
        lambda: seeded(3, dtype="float64").float_power_(seeded(3).round()),
        lambda: seeded(2, 3).map_(seeded(3), max),
        lambda: torch.empty_permuted((2, 3, 4), (2, 0, 1)).stride(),
        lambda: torch.as_strided_(seeded(6), (2, 2), (1, 2)),
        lambda: torch.zeros(2).module_load(seeded(2)),
        lambda: torch.get_autocast_dtype("cpu"),
        lambda: issubclass(torch.cuda.OutOfMemoryError, RuntimeError),
    ],
)
def test_rarer_functions(function):
    assert_same(function)

"""Sorting, selecting, searching and counting."""

import math

import pytest
import torch
from oracle import assert_matches, assert_runs_like, compile_and_compare
from torch.export import Dim

import torchferry


def awkward(*shape):
    """Many ties, both zeros, infinities and NaN."""
    pool = torch.tensor([0.0, -0.0, 1, -1, 2.5, -7, 1e-40, math.inf, -math.inf, math.nan])
    return pool[torch.randint(len(pool), shape)]


def test_sorting_every_type_with_ties():
    def model(x, *others):
        along = [
            (
                (*x.sort(stable=True, dim=dim), x.argsort(stable=True, dim=dim, descending=True)),
                (*x.median(dim), x.nanmedian(dim, keepdim=True)[0], x.kthvalue(2, dim)[0]),
                (*x.cummax(dim), *x.cummin(dim), x.logcumsumexp(dim), x.topk(2, dim)[0]),
            )
            for dim in (0, -1)
        ]
        typed = [
            (*y.sort(stable=True, descending=True), *y[:, :15].mode(), *y.cummax(1)) for y in others
        ]
        single = x[0, 0, 0]
        return along, typed, x.nanmedian(), (*single.sort(), *single.topk(1), *single.cummin(0))

    def make_args():
        steps = torch.randint(-3, 3, (4, 70))
        extremes = torch.where(steps < 0, -(2**63) - steps - 1, 2**63 - 1 - steps)
        return awkward(3, 4, 41), 1 + steps.double() * 1e-15, extremes, steps.byte(), steps > 0

    compile_and_compare(model, make_args)


def test_selecting_with_dynamic_sizes():
    def model(x, few):
        k = few.shape[0]
        return (
            (*x.topk(k), *x.t().topk(k, 0, largest=False), *x.topk(1), *x.sort(0)),
            (*x.kthvalue(1), *x.median(1), *x.nanmedian(1), x.round().mode()[0]),
        )

    dims = {0: Dim("rows", max=4), 1: Dim("n", min=1, max=3000)}, {0: Dim("k", max=3000)}
    lib = torchferry.compile(model, (torch.randn(3, 50), torch.ones(5)), dynamic_shapes=dims)
    for rows, n, k in [(1, 1, 1), (0, 9, 2), (2, 9, 0), (4, 3000, 5), (2, 999, 999), (3, 700, 90)]:
        x = torch.randperm(rows * n).view(rows, n) / 7
        assert_runs_like(lib, model, x, torch.ones(k))
        assert_runs_like(lib, model, x.sort()[0], torch.ones(k))
    with pytest.raises(torchferry.InputError, match="at least k"):
        lib.session()(torch.randn(2, 3), torch.ones(4))


def test_ties_that_pytorch_leaves_open_go_to_the_earlier_element():
    lib = torchferry.compile(lambda x: (x.topk(9)[1], x.kthvalue(9)[1]), (torch.randn(3, 500),))
    x = awkward(3, 500)
    first = x.argsort(stable=True, descending=True)[:, :9], x.argsort(stable=True)[:, 8]
    assert_matches(lib.session()(x), first)

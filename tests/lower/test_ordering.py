"""Sorting, selecting, searching and counting."""

import math
import sys

import pytest
import torch
from torch.export import Dim

import torchferry
from tests.support.oracle import assert_runs_like, compile_and_compare

pytestmark = pytest.mark.slow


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


def organ_pipes(n):
    """Pairs of ties, laid out so that pivots are poor and a heap has to take over."""
    return torch.minimum(torch.arange(n), torch.arange(n).flip(0)).float()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, eager leaves ties in other places")
def test_ties_get_the_indices_that_eager_gives():
    def model(x, few):
        k, whole = few.shape[0], x[0].nan_to_num(0, 9, -9).long()
        return (
            (*x.topk(k), *x.topk(k, largest=False, sorted=False), *x.kthvalue(k)),
            (*x.sort(), x.argsort(descending=True), whole.argsort(), *x.nan_to_num().mode()),
            (*x.median(1), *x.nanmedian(1)),
        )

    dims = {1: Dim("n", min=1, max=40000)}, {0: Dim("k", min=1, max=40000)}
    lib = torchferry.compile(model, (awkward(5, 50), torch.ones(5)), dynamic_shapes=dims)
    for n in (*range(1, 36), 127, 128, 129, 1000, 5000, 32767, 32768):
        rows = awkward(n), torch.randint(n // 3 + 1, (n,)), organ_pipes(n), torch.zeros(n)
        x = torch.stack([*rows, torch.full((n,), math.nan)])
        for k in {1, min(2, n), n // 64 + 1, max(n // 64, 1), n // 2 + 1, n}:
            got, expected = lib(x, torch.ones(k)), model(x, torch.ones(k))
            torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


def test_searching():
    def model(x, edges, steps):
        ordered, order = edges.sort()
        return (
            torch.searchsorted(ordered, x),
            torch.searchsorted(edges, x, side="right", sorter=order, out_int32=True),
            torch.searchsorted(ordered[0], 2.5, right=True),
            torch.bucketize(steps, ordered[1]),
            torch.bucketize(x, steps[0].sort()[0], right=True),
            (torch.isin(x, edges), torch.isin(x, edges[0, :3], invert=True), torch.isin(1, steps)),
            (torch.isin(steps, steps * 2), torch.isin(steps, 2), torch.isin(x, edges[:0])),
        )

    compile_and_compare(model, lambda: (awkward(3, 9), awkward(3, 14), torch.randint(9, (4, 9))))


def test_distinct_elements_and_slices_at_any_length():
    every = {"return_inverse": True, "return_counts": True}

    def model(x, y):
        return (
            (x.unique(**every), x.unique(dim=0, **every), x.unique(dim=-1, **every), y.unique()),
            (x.unique_consecutive(**every), x.unique_consecutive(dim=0, **every)),
            (y.unique_consecutive(**every), (x > 0).unique(), y.median(), y.nanmedian()),
            (torch.nonzero_static(x, size=5, fill_value=-7), torch.isin(x, y)),
        )

    def make_args(n):
        return torch.randint(-1, 1, (n + 1, 3), dtype=torch.int8), awkward(n)

    dims = {0: Dim("m", min=1, max=61)}, {0: Dim("n", max=60)}
    lib = torchferry.compile(model, make_args(7), dynamic_shapes=dims)
    for n in (0, 1, 2, 60):
        assert_runs_like(lib, model, *make_args(n))


def test_histograms_with_values_on_the_edges():
    def model(x, weights, edges):
        return (
            (x.histc(10, 0, 1), x.histc(7), x.double().histc(20, -1, 1), (x * 0).histc(4)),
            (*x.histogram(10, range=(0, 1)), *x.histogram(8, weight=weights, density=True)),
            (*x.histogram(edges.sort()[0], weight=weights), *(x * 0).histogram(3)),
            (*x[:0].histogram(2), x.log().histc(5, -2, 0)),
            tuple(torch.histogramdd(x, [2, 3], density=True)),
            tuple(torch.histogramdd(x, [4, 5], range=[0, 1, -1, 1], weight=weights[:, 0])),
        )

    def make_args():
        return torch.randint(-12, 13, (200, 2)) / 10, torch.rand(200, 2), torch.randperm(6) / 5

    lib = compile_and_compare(model, make_args)
    x, *rest = make_args()
    with pytest.raises(torchferry.InputError, match="finite range"):
        lib.session()(x / 0, *rest)


@pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() == "DEFAULT",
    reason="eager's edges are rounded twice on a processor without fused multiply-add",
)
def test_histogram_edges_from_the_data_are_exact():
    def model(*vectors):
        return [
            (*x.histogram(30), x.histc(30), *torch.histogramdd(x[:, None], [30])) for x in vectors
        ]

    def on_edges(dtype, offset, scale):
        ends = (offset + scale * torch.randn(2, dtype=torch.float64)).to(dtype).sort()[0]
        return ends.histogram(30)[1]

    types = torch.float32, torch.float64
    lib = torchferry.compile(model, tuple(on_edges(dtype, 0, 1) for dtype in types))
    for offset, scale in [(0, 1), (100, 1), (0, 1e-20), (0, 1e30), (1e6, 1)] * 20:
        args = [on_edges(dtype, offset, scale) for dtype in types]
        torch.testing.assert_close(lib(*args), model(*args), rtol=0, atol=0)


def test_counts_and_repeats_need_a_bound_and_keep_to_it():
    def model(numbers, x):
        counts, sums = numbers.bincount(minlength=3), numbers.bincount(x)
        repeated = x.repeat_interleave(numbers)
        for result in (counts, sums, repeated):
            torch._check(result.shape[0] <= 12)
        exact = x.repeat_interleave(numbers * 0 + 2, output_size=8)
        return counts, sums, repeated, exact, numbers.byte().bincount(x.double())

    x = torch.randn(4)
    lib = torchferry.compile(model, (torch.tensor([1, 2, 3, 4]), x))
    for numbers in ([0, 0, 0, 0], [11, 0, 1, 0], [2, 2, 0, 5]):
        assert_runs_like(lib, model, torch.tensor(numbers), x)
    for numbers, message in [([0, -1, 0, 0], "got -1"), ([12] * 4, "got 12"), ([5] * 4, "got 20")]:
        with pytest.raises(torchferry.InputError, match=message):
            lib.session()(torch.tensor(numbers), x)
    with pytest.raises(torchferry.UnsupportedError, match="needs a bound"):
        torchferry.compile(lambda numbers: numbers.bincount(), (torch.tensor([1, 2]),))


def test_quantiles():
    def model(x, shares):
        kinds = "linear", "lower", "higher", "midpoint", "nearest"
        x = x.where(x > -1, math.nan)
        return [x.nanquantile(shares, 1, interpolation=kind) for kind in kinds], x.quantile(0.3, 0)

    lib = compile_and_compare(model, lambda: (torch.randn(3, 9), torch.rand(4)))
    with pytest.raises(torchferry.InputError, match="quantiles from 0 to 1"):
        lib.session()(torch.randn(3, 9), torch.full((4,), -0.01))


def test_calls_whose_shapes_export_gets_wrong():
    def model(x, mask):
        return (
            (x.masked_select(mask), torch.masked_select(input=x, mask=mask[0])),
            (mask.unique_consecutive(dim=-1), x.unique_consecutive(return_counts=True, dim=-1)),
            (torch.combinations(x), torch.combinations(x, 3, True), torch.combinations(x, r=5)),
        )

    compile_and_compare(model, lambda: (torch.randn(4), torch.rand(9, 4) > 0.2))

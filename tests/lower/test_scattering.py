"""Writing at positions from data, reducing runs, distances, and views by strides."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import torchferry
from tests.support.oracle import assert_runs_like, compile_and_compare


def test_every_reduction_where_indices_meet():
    def model(x, source, places):
        results = []
        for reduction in ("sum", "prod", "mean", "amax", "amin"):
            for own, given, includes in ((x, source, True), (x.int(), source.int(), False)):
                results.append(
                    own.scatter_reduce(0, places, given, reduction, include_self=includes)
                )
        holed = source.where(source > -3, math.nan)
        return (
            results,
            x.index_reduce(0, places[:, 0], source, "mean", include_self=False),
            x.index_reduce(0, places[:, 1], holed, "amax", include_self=False),
            (x > 0).scatter_reduce(0, places, source > 0, "prod"),
            x.scatter(0, places, 1.5, reduce="multiply"),
            x[0, 0].scatter_add(0, places[0, 0] * 0, source[0, 0]),
        )

    compile_and_compare(
        model, lambda: (torch.randn(9, 4) * 3, torch.randn(7, 4) * 3, torch.randint(9, (7, 4)))
    )


def test_writes_at_any_length_and_their_checks():
    def model(x, rows, places):
        assigned = x.clone()
        assigned[:, x[0] > 0] = 7.0
        assigned[x < -1] *= 2
        return (
            (x.index_add(0, places, rows, alpha=-2), x.index_copy(0, places, rows), assigned),
            (x.t().index_fill(1, places - 6, x[0, 0]), x.take(-places), x.take(x.argmax())),
            x.put(places - 6, rows[:, 0], accumulate=True),
            x.index_put((places, places % 3), rows[:, 1], accumulate=True),
            x.masked_scatter(x > 5, rows),
            x.diagonal_scatter(x[0, :2], 1),
        )

    def make_args(n):
        x = torch.randn(6, 3)
        x[:n, 1] = 9
        return x, torch.randn(n, 3), torch.randperm(6)[:n]

    n = Dim("n", max=6)
    lib = torchferry.compile(model, make_args(4), dynamic_shapes=(None, {0: n}, {0: n}))
    for length in (0, 1, 6):
        assert_runs_like(lib, model, *make_args(length))
    x, rows, places = make_args(2)
    for bad in (-1, 6):
        with pytest.raises(torchferry.InputError, match=f"from 0 to 5, got {bad}"):
            lib.session()(x, rows, torch.tensor([0, bad]))
    with pytest.raises(torchferry.InputError, match="no more than the source's 6 elements"):
        lib.session()(x + 99, rows, places)


def test_bags_and_segments():
    def model(table, indices, offsets):
        holed = table.where(table > -1, math.nan)
        rows, lengths = table[indices], offsets.diff()
        return (
            F.embedding_bag(indices, table, offsets, mode="sum", per_sample_weights=rows[:, 0]),
            F.embedding_bag(indices, table, offsets, mode="mean", include_last_offset=True),
            F.embedding_bag(indices, holed, offsets, mode="max", padding_idx=2),
            F.embedding_bag(indices.view(2, 4), table.double(), mode="mean", padding_idx=0),
            F.embedding(indices, table.clone(), max_norm=1.5),
            [torch.segment_reduce(rows, how, lengths=lengths) for how in ("mean", "max", "prod")],
            torch.segment_reduce(holed[indices], "min", offsets=offsets[1:-1], initial=0.5),
        )

    def make_args(*offsets):
        return torch.randn(4, 5), torch.randint(4, (8,)), torch.tensor(offsets)

    lib = torchferry.compile(model, make_args(0, 1, 2, 3, 8))
    for offsets in [(0, 0, 3, 3, 8), (0, 2, 7, 8, 8)]:
        assert_runs_like(lib, model, *make_args(*offsets))
    for offsets in [(0, 3, 2, 4, 8), (0, 1, 2, 3, 9), (1, 1, 2, 3, 8), (0, 1, 2, 3, 7)]:
        with pytest.raises(torchferry.InputError, match=r"offset|add up to 8"):
            lib.session()(*make_args(*offsets))


def test_distances():
    def model(x, y):
        orders = 0, 0.5, 1, 2, math.inf
        return [(torch.cdist(x, y, p), F.pdist(x, p), x.dist(y[:, :1], p)) for p in orders]

    def make_args(n):
        x = torch.randn(n, 3).round()
        x[5:6, 1] = math.nan
        return x, torch.randn(2, 4, 3).round()

    dims = {0: Dim("n", min=3, max=20)}, None
    lib = torchferry.compile(model, make_args(5), dynamic_shapes=dims)
    for n in (3, 20):
        assert_runs_like(lib, model, *make_args(n))


def test_strides_over_memory_that_the_program_lays_out():
    def model(x):
        dense = x.clone(memory_format=torch.contiguous_format)
        turned = dense.t() + 1  # keeps the transposed layout
        written = dense * 2
        written.as_strided((2, 2), (1, 3), 4).neg_()
        return (
            dense.as_strided((x.shape[0] - 1, 8), (4, 1)),
            dense[1:, 1].as_strided((2, 3), (0, 2)),
            turned.as_strided((3, 2), (2, 1), 1),
            torch.as_strided_scatter(turned, x[:2, :2], (2, 2), (1, 5), 2),
            x.sum(1).as_strided((2, 2), (1, 1)),
            (written, x.view(torch.int16), x.narrow_copy(0, -2, 2), torch.unbind_copy(x, 1)),
        )

    dims = ({0: Dim("n", min=3, max=9)},)
    lib = torchferry.compile(model, (torch.randn(5, 4),), dynamic_shapes=dims)
    for n in (3, 9):
        assert_runs_like(lib, model, torch.randn(n, 4))
    with pytest.raises(torchferry.UnsupportedError, match="how the caller's tensor lies in memory"):
        torchferry.compile(lambda x: (x + 1).as_strided((2, 2), (1, 2)), (torch.randn(3, 4),))

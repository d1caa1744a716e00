"""Branches, loops, and sizes that depend on data."""

import pytest
import torch
from torch import nn
from torch.export import Dim

import torchferry
from tests.support.ir import compiled_graphs, nodes_of
from tests.support.oracle import assert_matches, assert_runs_like
from torchferry.ir.nodes import Matmul

ROWS = {0: Dim("rows", min=1, max=30)}


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 20), nn.Linear(4, 20)

    def forward(self, x):
        def positive(y):
            inner = torch.cond(y[0, 0] > 0, torch.sin, torch.cos, (self.first(y),))
            return inner.relu(), y * y.shape[0]

        def negative(y):
            return self.second(y).tanh() + 1, y.flip(1) - 1

        doubled = x * 2
        wide, narrow = torch.cond(x.sum() > 0, positive, negative, (doubled,))
        return wide.sum(1, keepdim=True) + narrow + doubled


def test_nested_branches():
    model = Branches()
    with compiled_graphs() as graphs:
        lib = torchferry.compile(model, (torch.randn(3, 4),), dynamic_shapes=(ROWS,))
    for rows, shift, corner in [(1, 3, 1), (7, 3, -1), (30, -3, 1)]:
        x = torch.randn(rows, 4) + shift
        x[0, 0] = corner
        assert_runs_like(lib, model, x)
    assert [bool(node.bias and node.kernel) for node in nodes_of(*graphs, Matmul)] == [True] * 2


def test_a_branch_that_is_not_taken_checks_nothing():
    table = torch.arange(5.0)

    def model(index):
        return torch.cond(index[0] < 5, lambda i: table[i], lambda i: -i.float(), (index,))

    lib = torchferry.compile(model, (torch.tensor([1]),))
    assert [lib(torch.tensor([index])).item() for index in (3, 9)] == [3, -9]
    with pytest.raises(torchferry.InputError, match="expected an index"):
        lib(torch.tensor([-9]))


def test_numbers_and_masks_read_in_both_branches_and_after():
    def model(x, flag, mask):
        result = torch.cond(
            x.sum() > 0,
            lambda x, flag, mask: x + flag.item() + x[mask].sum(),
            lambda x, flag, mask: x * flag.item() - x[mask].sum(),
            (x, flag, mask),
        )
        return result, x[mask] + flag.item()

    mask = torch.tensor([True, False, True, True])
    lib = torchferry.compile(model, (torch.rand(4), torch.tensor(False), mask))
    for sign in (1, -1):
        assert_runs_like(lib, model, sign * torch.rand(4), torch.tensor(True), mask.roll(1))


def test_dividing_by_a_zero_read_from_data():
    def model(x, count):
        n = count.item()
        torch._check(n >= 0)
        return x + 7 // n

    lib = torchferry.compile(model, (torch.ones(2), torch.tensor(3)))
    assert lib(torch.zeros(2), torch.tensor(2)).tolist() == [3, 3]
    with pytest.raises(torchferry.InputError, match="other than zero"):
        lib(torch.zeros(2), torch.tensor(0))


def test_a_loop_whose_values_swap():
    layer = nn.Linear(4, 4)

    def model(x, turns):
        def body(turn, older, newer):
            return turn + 1, newer.clone(), (layer(newer) + older).tanh()

        start = torch.tensor(0), x * 2, x + 1
        return list(torch.while_loop(lambda turn, *_: turn < turns, body, start))

    lib = torchferry.compile(
        model, (torch.randn(3, 4), torch.tensor(2)), dynamic_shapes=(ROWS, None)
    )
    for rows, turns in [(5, 0), (1, 1), (30, 12)]:
        assert_runs_like(lib, model, torch.randn(rows, 4), torch.tensor(turns))


def test_masks_with_any_number_of_survivors():
    layer = nn.Linear(4, 3)

    def model(boxes, scores):
        keep = scores > 0.5
        kept, marked = boxes[keep], boxes.clone()
        marked[keep] = kept * 2
        return {
            "kept": (kept, layer(kept).relu(), kept.sum(0), kept.shape[0]),
            "elements": (
                boxes[boxes > 0],
                boxes.masked_select(keep[:, None]),
                (boxes > 0).nonzero(),
            ),
            "joined": torch.cat([boxes[~keep], kept]),
            "marked": marked,
            "padded": nn.functional.pad(kept, (1, 0, 2, 1)),
        }

    example = torch.randn(20, 4), torch.rand(20)
    lib = torchferry.compile(model, example, dynamic_shapes=(ROWS, ROWS))
    for scores in (torch.rand(20), torch.zeros(20), torch.ones(30), torch.tensor([0.0, 1, 0])):
        assert_runs_like(lib, model, torch.randn(len(scores), 4), scores)
    assert lib.verify("ios-sim-x86_64").error < 1e-5


def test_indexing_by_a_tensor_with_no_dimensions():
    def model(x, row):
        return x[row], x[:, x[0].argmax()]

    lib = torchferry.compile(model, (torch.randn(4, 5), torch.tensor(1)))
    for row in (0, 3, -1, -4):
        assert_runs_like(lib, model, torch.randn(4, 5), torch.tensor(row))
    for row in (4, -5, 2**40):
        with pytest.raises(torchferry.InputError, match="row: expected"):
            lib(torch.randn(4, 5), torch.tensor(row))


def test_numbers_read_from_tensors():
    def model(x, count):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= 6)
        return x[:n] * x.max().item(), torch.arange(n), x + n, x * (x.sum() > 0).item()

    lib = torchferry.compile(model, (torch.randn(6), torch.tensor(3)))
    for count in (0, 1, 6):
        args = torch.randn(6), torch.tensor(count)
        assert_matches(lib(*args), model(*args))
    with pytest.raises(torchferry.InputError, match="count: expected a number from 0 to 6, got 7"):
        lib(torch.randn(6), torch.tensor(7))


@pytest.mark.newest_torch
def test_matrices_are_checked_inside_branches_and_loops():
    def model(x, rounds):
        def step(count, y):
            return count + 1, (y + torch.linalg.inv(y)).contiguous() / 2

        def root(y):
            return (torch.linalg.cholesky(y).contiguous(),)

        start = torch.tensor(0), x
        looped = torch.ops.higher_order.while_loop(
            lambda count, y, rounds: count < rounds, lambda n, y, _: step(n, y), start, (rounds,)
        )
        return looped, torch.ops.higher_order.cond(rounds < 1, root, lambda y: (y * 2,), (x,))

    lib = torchferry.compile(model, (torch.eye(3), torch.tensor(1)))
    for rounds in torch.tensor([0, 3]):
        assert_runs_like(lib, model, torch.eye(3) * 4 + 1, rounds)
    for rounds, fault in ((0, "not positive definite"), (1, "singular")):
        with pytest.raises(torchferry.InputError, match=fault):
            lib(torch.ones(3, 3), torch.tensor(rounds))


def test_an_operator_that_asks_about_a_size_from_data_gets_advice_that_works():
    for model, advice in (
        (lambda x: x[x > 0].logsumexp(0), r"an operator .* torch\._check"),
        (lambda x: torch.cdist(x[x > 0, None], x[:, None]), r"an operator .* torch\._check"),
        (lambda x: x if x[x > 0].numel() else -x, "Python control flow"),
        (lambda x: x if x.sum() > 0 else -x, "Python control flow"),
    ):
        with pytest.raises(torchferry.UnsupportedError, match=advice):
            torchferry.compile(model, (torch.ones(5),))

    def advised(x):
        y = x[x > 0]
        torch._check(y.shape[0] > 0)
        return y.logsumexp(0), y.cummax(0).values

    lib = torchferry.compile(advised, (torch.ones(5),))
    assert_runs_like(lib, advised, torch.tensor([2.0, -1, 1, 3, 0]))

"""An exported program's dynamic sizes can be narrowed, and never widened."""

import pytest
import torch
from torch.export import Dim

import torchferry
from tests.support.oracle import assert_runs_like
from torchferry.importers.load import load


class Branching(torch.nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        return y.cumsum(0) if x.shape[0] * x.shape[1] < 50 else -y


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model, path = Branching(3, 2).eval(), tmp_path_factory.mktemp("pt2") / "m.pt2"
    sizes = ({0: Dim.AUTO, 1: Dim.AUTO(min=4, max=20)},)
    program = torch.export.export(model, (torch.ones(2, 5, 3),), dynamic_shapes=sizes)
    program.example_inputs = None
    torch.export.save(program, path)
    return model, load(path)


@pytest.mark.newest_torch
def test_an_open_size_gets_a_bound(saved):
    model, source = saved
    sizes = ({0: Dim("n", min=1, max=9)},)
    lib = torchferry.compile(source, (torch.randn(3, 5, 3),), dynamic_shapes=sizes)
    for n in (1, 9):
        assert_runs_like(lib, model, torch.randn(n, 5, 3))


@pytest.mark.parametrize(
    ("shape", "sizes", "message"),
    [
        ((2, 5, 3), {2: Dim("n", max=9)}, "fixed size 3"),
        ((2, 5, 3), {1: Dim("n", min=4, max=21)}, "from 4 to 20.*narrowed"),
        ((2, 5, 3), {1: Dim("n", min=3, max=9)}, "from 4 to 20.*narrowed"),
        ((2, 5, 3), {0: Dim("n", max=10)}, "Constraints violated"),
        ((20, 5, 3), None, "Guard failed"),
        ((2, 3, 3), None, "Guard failed"),
    ],
)
def test_sizes_that_the_program_was_not_traced_for_are_refused(saved, shape, sizes, message):
    with pytest.raises(torchferry.Error, match=message):
        torchferry.compile(saved[1], (torch.randn(shape),), dynamic_shapes=(sizes,))

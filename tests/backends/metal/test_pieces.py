"""A long call is committed in pieces, and tensors that share a place share a binding."""

import pytest
import torch
from torch import nn

import torchferry
from tests.support.metal.runs import (
    BOTH,
    QUIET_ABOUT_THIS_MACHINE,
    assert_fell_back,
    assert_like_eager,
    assert_on_metal,
    call,
    run,
    self_test_buffers,
)
from torchferry.backends.gpu import tables

pytestmark = QUIET_ABOUT_THIS_MACHINE
LAYERS = 10


class Deep(nn.Module):
    """Each product overwrites its residual, and the first residual comes from the CPU."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 16)
        self.scale, self.shift = (nn.Parameter(torch.linspace(0.5, 1, 16)) for _ in range(2))

    def forward(self, x):
        x = x.sort().values
        for _ in range(LAYERS):
            x = self.layer(nn.functional.layer_norm(x, [16], self.scale, self.shift)) + x
        return x.softmax(1)


@pytest.fixture(scope="module")
def deep():
    torch.manual_seed(0)
    model, rows = Deep().eval(), {0: torch.export.Dim("n", min=1, max=64)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "PIECE_DISPATCHES", 8)
        patch.setattr(tables, "PIECE_TERMS", 20_000)
        lib = torchferry.compile(model, torch.randn(3, 16), dynamic_shapes=(rows,), backend="metal")
    return model, lib


@BOTH
@pytest.mark.parametrize(("rows", "pieces"), [(1, 3), (64, 2 * LAYERS + 1)])
def test_a_piece_is_bounded_in_dispatches_and_in_work(deep, target, rows, pieces):
    (model, lib), calls = deep, [call(torch.randn(rows, 16))]
    result = run(lib, calls, target)
    assert_on_metal(result)
    assert_like_eager(result, model, calls)
    assert result.usage.most_dispatches <= 8
    assert result.usage.command_buffers == self_test_buffers(lib, target) + pieces


@BOTH
@pytest.mark.parametrize("piece", [1, 2, 3])
def test_the_failure_of_any_piece_is_seen(deep, target, piece):
    (model, lib), calls = deep, [call(torch.randn(1, 16))]
    result = run(lib, calls, target, fails_command_buffer=self_test_buffers(lib, target) + piece)
    assert_fell_back(result, "did not complete a command buffer")
    assert_like_eager(result, model, calls)


def test_tensors_in_one_place_share_a_buffer(deep):
    (source,) = run(deep[1], []).usage.sources
    shaders = source.split("kernel void ")
    sharing = [text for text in shaders if "= (device const float *)p" in text]
    assert any("residual" in text for text in sharing)
    assert any("epsilon" in text for text in sharing)

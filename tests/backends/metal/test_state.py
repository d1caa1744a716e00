"""No refusal, switch or reset loses state or applies a call twice, whatever the GPU copies."""

import copy
from dataclasses import replace

import pytest
import torch
from torch import nn

import torchferry
from tests.support.metal.runs import (
    BOTH,
    ON_GPU,
    QUIET_ABOUT_THIS_MACHINE,
    assert_like_eager,
    assert_on_metal,
    call,
    run,
    self_test_buffers,
)
from tests.support.oracle import assert_matches
from tests.support.steps import steps_of

pytestmark = [pytest.mark.slow, QUIET_ABOUT_THIS_MACHINE]
ROWS = {0: torch.export.Dim("n", min=0, max=32)}
LIMIT = 9000


class Winding(nn.Module):
    """A loop with a branch, steps on both processors, a size from data, and state."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(32, 32)
        self.register_buffer("total", torch.zeros(32))

    def forward(self, x, turns):
        early = self.layer(x + self.total).sin()

        def on_the_gpu(y):
            return self.layer(y) + y

        def on_both(y):
            return y.sort().values + early

        def turn(count, y):
            return count + 1, torch.cond(count % 2 == 0, on_the_gpu, on_both, (y,))

        start = torch.tensor(0), x.cos()
        _, y = torch.while_loop(lambda count, _: count < turns, turn, start)
        kept = (y + early)[x[:, 0] > 0].tanh()
        self.total.add_(kept.sum(0))
        return kept, self.total + x.sum(0)


@pytest.fixture(scope="module")
def winding():
    torch.manual_seed(0)
    model, args = Winding().eval(), (torch.randn(3, 32), torch.tensor(2))
    return model, torchferry.compile(model, args, dynamic_shapes=(ROWS, None), backend="metal")


def plain_loop(goes_on, body, values):
    while goes_on(*values):
        values = body(*values)
    return values


@BOTH
def test_a_command_buffer_may_fail_anywhere_in_a_cut_arena(winding, target, monkeypatch):
    model, lib = winding
    # PyTorch's own are compiled even in eager, and that fails on an empty tensor.
    monkeypatch.setattr(torch, "while_loop", plain_loop)
    monkeypatch.setattr(torch, "cond", lambda flag, yes, no, args: (yes if flag else no)(*args))
    shapes = ((32, 2), (0, 1), (1, 0))
    calls = [call(torch.randn(32, rows).T, turns, switches_to="metal") for rows, turns in shapes]
    assert run(lib, [], target).usage.largest_buffer > LIMIT
    result = run(lib, calls, target, max_buffer_length=LIMIT)
    assert_on_metal(result)
    assert_like_eager(result, copy.deepcopy(model), calls)
    first = self_test_buffers(lib, target, max_buffer_length=LIMIT) + 1
    for number in range(first, result.usage.command_buffers + 1, 2):
        failed = run(lib, calls, target, max_buffer_length=LIMIT, fails_command_buffer=number)
        # After a failed trial of wrapped memory, the GPU gets another with the weights copied.
        is_retried = failed.usage.command_buffers > result.usage.command_buffers
        assert failed.runners_after != result.runners_after or is_retried
        assert_like_eager(failed, copy.deepcopy(model), calls)


def test_training_with_a_dynamic_batch_outlives_a_refusal():
    """Batch norm brings a guard that divides sizes as floats."""

    def batch(rows):
        return torch.randn(rows, 2, 3), torch.randn(rows, 2, 3)

    torch.manual_seed(0)
    model, loss = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(3, 3)), nn.MSELoss()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3, momentum=0.9)
    rows = {0: torch.export.Dim("n", min=2, max=8)}
    lib = torchferry.compile_training(
        model, loss, optimizer, batch(4), dynamic_shapes=(rows, rows), backend="metal"
    )
    assert not any("self-test" in step.declined for step in steps_of(lib))

    batches = [batch(count) for count in (5, 2, 8, 3)]
    calls = [call(*one, method="step") for one in batches]
    number = run(lib, calls[:2]).usage.command_buffers
    calls[2] = replace(calls[2], switches_to="metal")
    result = run(lib, calls, fails_command_buffer=number)
    assert [ON_GPU in after["step"] for after in result.runners_after] == [True, False, True, True]
    for (inputs, targets), outputs in zip(batches, result.outputs, strict=True):
        optimizer.zero_grad()
        expected = loss(model(inputs), targets)
        expected.backward()
        optimizer.step()
        assert_matches(torch.from_numpy(outputs[0]), expected)

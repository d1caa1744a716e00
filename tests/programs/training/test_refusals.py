"""What `compile_training` will not compile, and what its check catches."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import SGD

import torchferry
from torchferry import MismatchError, UnsupportedError, UsageError
from torchferry.programs.training.capture.optimizers import Rule

BATCH = torch.linspace(-1, 2, 6).view(2, 3).cos(), torch.tensor([[1.0], [-2.0]])


class Sneaky(SGD):
    pass


def clip(*_):
    pass


def hooked(parameters):
    optimizer = SGD(parameters)
    optimizer.register_step_pre_hook(clip)
    return optimizer


def with_gradient_hook(parameters):
    parameters[0].register_hook(clip)
    return SGD(parameters)


@pytest.mark.parametrize(
    ("optimizer", "error", "cause"),
    [
        (torch.optim.RMSprop, UnsupportedError, "RMSprop cannot be compiled; use .* SGD, Adam"),
        (torch.optim.LBFGS, UnsupportedError, "LBFGS cannot be compiled"),
        (Sneaky, UnsupportedError, "Sneaky, a subclass of SGD,"),
        (
            lambda all: SGD(all, differentiable=True),
            UnsupportedError,
            "SGD's option differentiable",
        ),
        (hooked, UnsupportedError, "the optimiser has the hook clip"),
        (with_gradient_hook, UnsupportedError, "the parameter weight has the hook clip"),
        (lambda _: SGD, UsageError, "must be an instance"),
        (lambda _: SGD(nn.Linear(3, 1).parameters()), UsageError, "another copy of the model"),
        (lambda all: SGD([x.requires_grad_(False) for x in all]), UsageError, "no parameter"),
    ],
)
def test_optimisers(optimizer, error, cause):
    model = nn.Linear(3, 1)
    with pytest.raises(error, match=cause):
        torchferry.compile_training(model, F.mse_loss, optimizer(list(model.parameters())), BATCH)


@pytest.mark.parametrize(
    ("model", "loss_fn", "args", "error", "cause"),
    [
        (nn.Linear(3, 1), nn.MSELoss, BATCH, UsageError, "loss_fn must be a function"),
        (nn.Linear(3, 1), torch.sub, BATCH, UsageError, r"one float, not torch.float32\[2, 1\]"),
        (nn.Linear(3, 1), F.mse_loss, BATCH[:1], UsageError, r"a pair: \(inputs, targets\)"),
        (nn.Linear(4, 1), F.mse_loss, BATCH, UsageError, "fails in eager on the examples"),
        (nn.Linear(3, 1).half(), F.mse_loss, BATCH, UnsupportedError, "weight is torch.float16"),
        (nn.LazyLinear(1), F.mse_loss, BATCH, UsageError, "call the model once first"),
        (
            nn.Sequential(nn.ReLU(inplace=True), nn.Linear(3, 1)),
            *(F.mse_loss, BATCH, UnsupportedError, "writes to an input"),
        ),
    ],
)
def test_models_and_losses(model, loss_fn, args, error, cause):
    with pytest.raises(error, match=cause):
        torchferry.compile_training(model, loss_fn, SGD(model.parameters()), args)


def test_two_parameters_over_the_same_memory_are_refused():
    """The bias lies right after the first weight, and does not overlap it."""
    model, flat = nn.Sequential(nn.Linear(3, 1), nn.Linear(1, 1)), torch.ones(4)
    model[0].weight, model[0].bias = nn.Parameter(flat[None, :3]), nn.Parameter(flat[3:])
    model[1].weight = nn.Parameter(flat[None, 3:], requires_grad=False)
    with pytest.raises(UnsupportedError, match=r"^0\.bias and 1\.weight share memory"):
        torchferry.compile_training(model, F.mse_loss, SGD(model.parameters()), BATCH)


def test_an_update_that_is_a_little_wrong_is_caught(monkeypatch):
    def updated(self, x, slope, slots, rate):
        return right(self, x, slope * 1.002, slots, rate)

    right, model = Rule.updated, nn.Linear(3, 1)
    monkeypatch.setattr(Rule, "updated", updated)
    with pytest.raises(MismatchError, match="gradient or update is wrong"):
        torchferry.compile_training(model, F.mse_loss, SGD(model.parameters(), 1e-6), BATCH)


class WarmingUp(nn.Linear):
    calls = 0

    def forward(self, x):
        self.calls += self.training
        return super().forward(x) * (2 if self.calls > 100 else 1)


def test_a_python_counter_is_refused():
    model = WarmingUp(3, 1)
    with pytest.raises(UnsupportedError, match="calls"):
        torchferry.compile_training(model, F.mse_loss, SGD(model.parameters()), BATCH)
    assert model.calls == 0


class Differencing(nn.Linear):
    """Calls with the same inputs do not show that it remembers."""

    previous = None

    def forward(self, x):
        if not self.training:
            return super().forward(x)
        change, self.previous = x - (x if self.previous is None else self.previous), x
        return super().forward(x + change)


def test_state_outside_buffers_is_caught():
    model = Differencing(3, 1)
    with pytest.raises(UnsupportedError, match="a call changes previous, which"):
        torchferry.compile_training(model, F.mse_loss, SGD(model.parameters()), BATCH)
    assert model.previous is None

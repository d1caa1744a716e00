"""A scheduler is not compiled, so it must neither leave a useless rate nor be stepped in vain."""

import pytest
import torch.nn.functional as F
from torch import nn
from torch.optim import SGD, lr_scheduler

import torchferry
from tests.support.oracle import assert_matches
from tests.support.training import eager_step, saved, waves
from torchferry import UnsupportedError, UsageError
from torchferry.programs.training.capture.optimizers import groups_of

BATCH = waves(1, 8, 3), waves(2, 8, 1)


def model_loss_and_optimizer():
    model = nn.Linear(3, 1)
    groups = [{"params": [model.weight]}, {"params": [model.bias]}]
    return model, F.mse_loss, SGD(groups, lr=0.1, momentum=0.5)


def annealed(optimizer):
    scheduler = lr_scheduler.CosineAnnealingLR(optimizer, 2, eta_min=1e-9)
    for _ in range(2):
        optimizer.step()
        scheduler.step()


@pytest.mark.parametrize(
    ("attach", "cause"),
    [
        (lambda o: lr_scheduler.LambdaLR(o, lambda n: n / 10), "group 0 at 0 of its full 0.1"),
        (lambda o: lr_scheduler.LambdaLR(o, [lambda _: 1, lambda n: n / 10]), "group 1 at 0 "),
        (lambda o: lr_scheduler.LinearLR(o, start_factor=0.01), "at 0.001 "),
        (lambda o: lr_scheduler.OneCycleLR(o, 1, 9, cycle_momentum=False), "at 0.04 of its full 1"),
        (lambda o: lr_scheduler.CyclicLR(o, 0, 1, cycle_momentum=False), r"at 0\."),
        (annealed, "at 1e-09 "),
    ],
)
def test_a_rate_that_a_scheduler_has_left_near_zero_is_refused(attach, cause):
    model, loss_fn, optimizer = model_loss_and_optimizer()
    attach(optimizer)
    with pytest.raises(UsageError, match=f"scheduler has left the learning rate .*{cause}"):
        torchferry.compile_training(model, loss_fn, optimizer, BATCH)


def test_cycling_momentum_is_refused():
    model, loss_fn, optimizer = model_loss_and_optimizer()
    lr_scheduler.CyclicLR(optimizer, 0.1, 0.2)
    with pytest.raises(UnsupportedError, match="cycle_momentum=False"):
        torchferry.compile_training(model, loss_fn, optimizer, BATCH)


def test_a_rate_that_has_decayed_or_was_chosen_is_kept():
    *_, optimizer = model_loss_and_optimizer()
    optimizer.param_groups[1]["lr"] = 0
    scheduler = lr_scheduler.StepLR(optimizer, 1, gamma=0.01)
    optimizer.step()
    scheduler.step()
    assert [group.rate for group in groups_of(optimizer)] == [pytest.approx(0.001), 0]


def test_a_scheduler_is_followed_or_the_step_fails():
    model, loss_fn, optimizer = model_loss_and_optimizer()
    scheduler = lr_scheduler.ExponentialLR(optimizer, 0.5)
    session = torchferry.compile_training(model, loss_fn, optimizer, BATCH).session()
    for _ in range(4):
        session.set_learning_rate(scheduler.get_last_lr())
        assert_matches(session.step(*BATCH), eager_step(model, loss_fn, optimizer, *BATCH))
        scheduler.step()

    before = saved(session)
    for _ in range(2):
        with pytest.raises(UsageError, match=r"lr has gone from .* pass it on"):
            session.step(*BATCH)
    session.set_learning_rate([2 * rate for rate in scheduler.get_last_lr()])
    optimizer.param_groups[1]["momentum"] = 0.9
    with pytest.raises(UsageError, match=r"momentum has gone from \[0.5, 0.5\] to \[0.5, 0.9\]"):
        session.step(*BATCH)
    assert saved(session) == before

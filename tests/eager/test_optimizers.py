"""Optimizers' steps over whole lists of tensors."""

import pytest
import torch

from tests.support.eager import assert_same, seeded

NAMES = "Adadelta Adafactor Adagrad Adam Adamax AdamW ASGD NAdam RAdam RMSprop Rprop SGD"


def _stepped(name, **options):
    weights = [seeded(*shape, requires_grad=True) for shape in [(3, 2), (4,)]]
    optimizer = getattr(torch.optim, name)(weights, lr=0.1, **options)
    for _ in range(3):
        optimizer.zero_grad()
        sum(each.sin().sum() for each in weights).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
    return weights


@pytest.mark.parametrize("name", NAMES.split())
def test_foreach(name):
    assert_same(_stepped, name, foreach=True, maximize=True)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Adam", {"amsgrad": True, "betas": (0.9, 0.1)}),
        ("AdamW", {"maximize": True}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("SGD", {"momentum": 0.9, "dampening": 0.5}),
        ("Adagrad", {"lr_decay": 0.5}),
    ],
)
def test_fused(name, options):
    assert_same(_stepped, name, fused=True, weight_decay=0.2, **options)

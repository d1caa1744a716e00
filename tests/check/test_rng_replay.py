"""What `compile` catches in a model that draws."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchferry
from torchferry.capture.export import Method, capture
from torchferry.check.eval_mode import check_eval_mode
from torchferry.importers import load as sources
from torchferry.ir.scalar import load
from torchferry.lower import DECOMPOSITIONS
from torchferry.lower.table import LOWERINGS

X = torch.ones(3, 4)


def test_a_wrong_draw_is_caught_and_named(monkeypatch):
    def squared(b, *arguments):
        drawn = rand(b, *arguments)
        return b.map(b.shape, lambda at: load(drawn, at) * load(drawn, at))

    rand = LOWERINGS["aten.rand.default"]
    monkeypatch.setitem(LOWERINGS, "aten.rand.default", squared)
    with pytest.raises(torchferry.MismatchError, match=r"first wrong operator is aten\.rand\n"):
        torchferry.compile(lambda x: torch.randn_like(x) + torch.rand(4), (X,))


class Noisy(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x, self.training)


def screen(model):
    source = sources.load(model, False)
    check_eval_mode(*capture(source.model, {"forward": Method((X,))}, DECOMPOSITIONS))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, is_training: F.dropout(x, 0.5, is_training),
        lambda x, is_training: x + torch.randn(4) if is_training else x,
    ],
)
def test_draws_that_eval_mode_would_end_are_refused(function):
    model = Noisy(function)
    with pytest.raises(torchferry.UnsupportedError, match=r"(?s)test_rng_replay.*model\.eval\(\)"):
        screen(model)
    assert model.training


@pytest.mark.filterwarnings("error::UserWarning")
def test_deliberate_dropout_is_allowed():
    screen(Noisy(lambda x, _: F.dropout(x, 0.5, training=True)))
    model = nn.Sequential(nn.Dropout()).eval()
    model[0].train()
    screen(model)

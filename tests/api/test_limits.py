"""Programs past a stated limit, and advice in place of PyTorch's tracebacks."""

import pytest
import torch
from torch import nn
from torch.export import Dim

import torchferry
from torchferry.capture import limits

X = torch.randn(4, 4)


def refusal(model, args=(X,), **options):
    with pytest.raises(torchferry.Error) as caught:
        torchferry.compile(model, args, **options)
    assert len(str(caught.value).splitlines()) <= 6
    return str(caught.value)


def test_an_endless_loop_is_refused_before_tracing():
    def endless(x):
        assert not torch.compiler.is_exporting()
        while True:
            x = x + 1

    assert "100,000 operators at most" in refusal(endless)


def test_an_exported_program_has_the_same_limit(monkeypatch):
    program = torch.export.export(nn.Sequential(*[nn.Tanh()] * 4), (X,))
    monkeypatch.setattr(limits, "MOST_OPERATORS", 3)
    assert "3 operators at most" in refusal(program)


def test_an_arena_past_the_limit():
    shapes = [{0: Dim("n", max=10**7)}]
    message = refusal(lambda x: (x @ x.T).softmax(1).sum(), dynamic_shapes=shapes)
    assert "terabyte" in message and "lower the bounds" in message


def test_a_layer_of_pytorchs_own_is_named_by_its_path():
    assert "at layer 1.0" in refusal(nn.Sequential(nn.Tanh(), nn.Sequential(nn.Dropout())))


def test_a_size_with_no_bound():
    assert "max=" in refusal(nn.Linear(4, 2), dynamic_shapes=[{0: Dim("n")}])


@pytest.mark.parametrize("is_exported", [False, True])
@pytest.mark.parametrize(
    "layer", [nn.BatchNorm1d(4), nn.Dropout1d(), nn.AlphaDropout(), nn.RReLU()]
)
def test_training_mode(layer, is_exported):
    model = nn.Sequential(nn.Linear(4, 4), layer)
    assert "model.eval()" in refusal(torch.export.export(model, (X,)) if is_exported else model)

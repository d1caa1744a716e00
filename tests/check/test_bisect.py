"""A mismatch names the first wrong operator, on the examples and on the user's own inputs."""

import inspect

import numpy as np
import pytest
import torch
from torch import nn

import torchferry
from torchferry.ir.scalar import load, where
from torchferry.lower.table import LOWERINGS
from torchferry.passes import epilogue_fusion


@pytest.fixture
def faulty_sine(monkeypatch):
    """Wrong only past 1e6, where neither an example nor a made-up input goes."""
    right = LOWERINGS["aten.sin.default"]

    def lowering(b, x):
        sine = right(b, x)
        return b.map(x.shape, lambda at: where(load(x, at) > 1e6, 0.25, load(sine, at)))

    monkeypatch.setitem(LOWERINGS, "aten.sin.default", lowering)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    number, line = next(pair for pair in enumerate(lines, first) if text in pair[1])
    return f"at {__file__}:{number}: {line.strip()}"


def mismatch(action):
    with pytest.raises(torchferry.MismatchError) as caught:
        action()
    return str(caught.value)


class Wave(nn.Module):
    def forward(self, x):
        return x.sin()


class Deep(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory = nn.LSTM(6, 3, bidirectional=True)
        self.parts = nn.ModuleDict({"wave": Wave()})

    def forward(self, x, scale):
        y = self.memory(x)[0]
        aside = self.parts["wave"](x * scale)  # read again only much later
        for _ in range(30):
            y = y.tanh() + 0.1
        return y + aside


def test_users_inputs_find_a_fault_that_the_examples_miss(faulty_sine):
    lib = torchferry.compile(Deep(), (torch.randn(4, 6), torch.ones(1)))
    x = torch.rand(4, 6) + 1
    calls = [(x, torch.tensor([3.0])), {"x": x.numpy(), "scale": [-5]}]
    assert lib.verify(inputs=calls).error < 1e-5
    message = mismatch(lambda: lib.verify("linux-arm64", inputs=[*calls, (x, [2e6])]))
    assert "on linux-arm64: forward's output differs" in message
    assert "The first wrong operator is aten.sin, in parts.wave" in message
    assert line_of(Wave.forward, "x.sin()") in message
    assert "it is 0.25 and eager gives" in message


class Delayed(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("last", torch.ones(3))

    def forward(self, x):
        before = self.last * 2
        self.last.copy_(x.sin())
        return before


def test_a_fault_that_shows_only_in_a_later_call(faulty_sine):
    model = Delayed()
    lib = torchferry.compile(model, (torch.randn(3),))
    model(torch.randn(3))  # verify starts from the compiled state all the same
    kept = model.last.clone()
    assert lib.verify(inputs=[torch.randn(3), torch.randn(3)]).error < 1e-5
    message = mismatch(lambda: lib.verify(inputs=[torch.full((3,), 5e6), torch.randn(3)]))
    assert line_of(Delayed.forward, "x.sin()") in message
    assert torch.equal(model.last, kept)


def test_a_fault_that_needs_fusion_to_show(monkeypatch):
    monkeypatch.setattr(epilogue_fusion, "_with_scale", lambda product, _scale: product)
    layer = nn.Linear(4, 4)

    def model(x):
        y = layer(x.exp())
        z = y * 3
        return z.softmax(1)

    message = mismatch(lambda: torchferry.compile(model, (torch.randn(2, 4),)))
    assert f"The first wrong operator is aten.mul.Tensor\n  {line_of(model, 'y * 3')}" in message


def test_python_that_tracing_did_not_see_is_told_from_a_wrong_operator():
    def model(x):
        return x.clamp(max=1e6) if x.__class__ is torch.Tensor else x + 0

    lib = torchferry.compile(model, (torch.randn(3),))
    assert "No operator is wrong" in mismatch(lambda: lib.verify(inputs=torch.full((3,), 2e6)))


def test_bad_inputs_and_an_edited_model():
    model = nn.Linear(3, 2)
    lib = torchferry.compile(model, (torch.randn(1, 3),))
    with pytest.raises(torchferry.InputError, match=r"expected float32\[1, 3\], got float64"):
        lib.verify(inputs=np.zeros((1, 3)))
    with pytest.raises(torchferry.UsageError, match="no method 'encode'"):
        lib.verify(inputs=torch.randn(1, 3), method="encode")
    with pytest.raises(torchferry.UsageError, match="no call"):
        lib.verify(inputs=[])
    model.bias.data += 1
    assert "was edited" in mismatch(lambda: lib.verify(inputs=torch.randn(1, 3)))

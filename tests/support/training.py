"""PyTorch's own training loop, and the small model of the committed checkpoint."""

import torch
import torch.nn.functional as F
from torch import nn

import torchferry


def eager_step(model, loss_fn, optimizer, inputs, targets):
    optimizer.zero_grad()
    args = inputs if isinstance(inputs, tuple) else (inputs,)
    loss = loss_fn(model(**inputs) if isinstance(inputs, dict) else model(*args), targets)
    loss.backward()
    optimizer.step()
    return loss.detach()


def saved(session):
    return session.run_flat("state.save", [])[0].tobytes()


def waves(phase, *shape):
    """Exact in float32, and the same under any release of PyTorch."""
    places = torch.arange(torch.Size(shape).numel()) + 7 * phase
    return ((places * places * 37 % 101 - 50) / 64).reshape(shape)


def tiny():
    """It has each kind of state, and a frozen layer. version-1.safetensors holds three steps."""
    layers = nn.Linear(3, 4), nn.Linear(4, 5, bias=False), nn.BatchNorm1d(5), nn.Dropout(0.25)
    model = nn.Sequential(*layers, nn.Linear(5, 2))
    for phase, parameter in enumerate(model.parameters()):
        parameter.data = waves(phase, *parameter.shape)
    model[0].requires_grad_(False)
    return model, F.cross_entropy, torch.optim.Adam(model[1:].parameters(), lr=0.05)


def tiny_batch(number):
    return waves(20 + number, 6, 3), (waves(50 + number, 6) > 0).long()


def compile_tiny():
    return torchferry.compile_training(*tiny(), tiny_batch(99), name="tiny_trainer")

"""A checkpoint that the first release wrote. Never write these files again."""

import json
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

import torchferry
from tests.support.oracle import assert_matches

CHECKPOINT = Path(__file__).with_name("checkpoint.safetensors")
EXPECTED = json.loads(CHECKPOINT.with_name("checkpoint.json").read_text("utf-8"))


def test_training_resumes_where_it_stopped():
    torch.manual_seed(3)
    layers = nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Dropout(0.2), nn.Linear(6, 3)
    model, x, y = nn.Sequential(*layers), torch.randn(8, 4), torch.randint(3, (8,))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.05)
    session = torchferry.compile_training(model, nn.CrossEntropyLoss(), optimizer, (x, y)).session()

    session.restore(CHECKPOINT)
    assert session.steps_taken() == EXPECTED["steps_taken"]
    model.load_state_dict(safetensors.torch.load_file(CHECKPOINT))
    assert_matches(session(x), model.eval()(x))
    losses = [float(session.step(x, y)) for _ in EXPECTED["next_losses"]]
    assert losses == pytest.approx(EXPECTED["next_losses"], rel=1e-4)

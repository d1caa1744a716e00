"""Gradients of many layers, and the less usual ways to write a model or a loss."""

import math

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn

import torchferry
from tests.support.manual import example
from tests.support.oracle import assert_matches
from tests.support.training import eager_step, saved
from torchferry.check.rng_replay import library_rng
from torchferry.programs.training import checkpoint_layout

pytestmark = pytest.mark.slow


def assert_trains_like(session, model, loss_fn, optimizer, batches):
    """Compares how far each parameter has moved, which is stricter than where it is."""
    start = {key: one.clone() for key, one in model.state_dict().items()}
    session.seed(0)
    with library_rng():
        for batch in batches:
            assert_matches(session.step(*batch), eager_step(model, loss_fn, optimizer, *batch))
    ours = safetensors.torch.load(saved(session))
    assert {key for key in ours if not key.startswith("training/")} == start.keys()
    for key, theirs in model.state_dict().items():
        assert_matches(ours[key] - start[key], theirs - start[key], key)


class Sequences(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(11, 8, padding_idx=0)
        self.places = nn.Embedding(3, 8, sparse=True)
        self.layer = nn.TransformerEncoderLayer(8, 2, 12, 0.2, "gelu", batch_first=True)
        self.sortie_é = nn.Linear(8, 11, bias=False)
        self.sortie_é.weight = self.words.weight
        self.unused = nn.Linear(2, 2)

    def forward(self, ids, padding):
        if not torch.compiler.is_exporting() and not padding.any():  # as transformers does
            padding = None
        x = self.layer(self.words(ids) + self.places(torch.arange(3)), src_key_padding_mask=padding)
        heads = x.unflatten(2, (2, 4)).transpose(1, 2)
        shared = heads[:, :1]
        heads = F.scaled_dot_product_attention(
            heads, shared, shared.sin(), is_causal=True, enable_gqa=True
        )
        return self.sortie_é(heads.transpose(1, 2).flatten(2) + x).mT


def tokens():
    ids, targets = torch.randint(11, (2, 4, 3))
    padding = torch.arange(3) > torch.randint(3, (4, 1))
    return {"ids": ids, "padding": padding}, targets.masked_fill(padding, -100)


def test_attention_tied_weights_and_keywords():
    model = Sequences()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3, momentum=0.5)
    fixed = {"ids": None, "padding": None}, None
    lib = torchferry.compile_training(
        model, F.cross_entropy, optimizer, tokens(), dynamic_shapes=fixed
    )
    session = lib.session()
    assert_trains_like(session, model, F.cross_entropy, optimizer, [tokens(), tokens()])
    inputs, _ = tokens()
    assert_matches([session(inputs), session(**inputs)], [model.eval()(**inputs)] * 2)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return -0.5 * gradient


class Unusual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.utils.parametrizations.spectral_norm(nn.Linear(3, 4, bias=False))
        self.norm, self.last = nn.BatchNorm1d(4), nn.Linear(4, 1)
        self.average = nn.Buffer(torch.zeros(4))

    def forward(self, x):
        x = self.norm(Reversed.apply(self.first(x)))
        if self.training:
            self.average = 0.9 * self.average + 0.1 * x.detach().amax(0)
        return self.last(x + self.average)


class Penalised(nn.Module):
    """It has a parameter, and holds on to one of the model's."""

    def __init__(self, model):
        super().__init__()
        self.scale, self.penalised = nn.Parameter(torch.tensor(0.5).double()), [model.last.weight]

    def forward(self, outputs, targets):
        spread = (self.scale * targets.square().sum()).sqrt()
        return (outputs - targets).square().mean() * self.scale + spread + self.penalised[0].norm()


def rows(count):
    return torch.randn(count, 3).double(), torch.randn(count, 1).double()


def test_doubles_state_of_the_models_own_and_a_loss_that_learns(monkeypatch, tmp_path):
    """As in a large model, the optimiser's state is saved among the tensors."""
    monkeypatch.setattr(checkpoint_layout, "MOST_METADATA_BYTES", 100)
    model, sizes = Unusual().double(), {0: torch.export.Dim("rows", min=1, max=9)}
    loss_fn = Penalised(model)
    optimizer = torch.optim.AdamW([*model.parameters(), loss_fn.scale], lr=0.05, maximize=True)
    lib = torchferry.compile_training(
        model, loss_fn, optimizer, rows(5), dynamic_shapes=(sizes, sizes)
    )
    session = lib.session()
    assert_trains_like(session, model, loss_fn, optimizer, [rows(9), rows(2), rows(4)])
    x, y = rows(3)
    assert_matches(session(x), model.eval()(x))

    session.save(path := tmp_path / "state")
    slot = safetensors.torch.load_file(path)["training/exp_avg/last.bias"]
    assert_matches(slot, optimizer.state[model.last.bias]["exp_avg"])
    lib.restore(path)
    assert lib.step(x, y) == session.step(x, y) and saved(session) != path.read_bytes()
    assert lib.step(x, y) == session.step(x, y)

    before = saved(session)
    for batch, cause in [
        ((x, y * 0), "the gradient of training/loss/scale is not finite"),
        ((x, y * math.inf), "the loss is not finite"),
        (rows(1), "batch norm needs more than 1 value"),
    ]:
        with pytest.raises(torchferry.InputError, match=cause):
            session.step(*batch)
        assert saved(session) == before


@pytest.mark.newest_torch
def test_the_manuals_example(tmp_path, monkeypatch, recwarn):
    monkeypatch.chdir(tmp_path)
    exec(example("docs/guides/training.md", "python", "compile_training"), names := {})
    assert names["loss"] < 0.2
    assert_matches(names["scores"], names["model"].eval()(names["inputs"][:1]))
    assert not [one for one in recwarn if one.category is UserWarning]

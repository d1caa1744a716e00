"""Fifty steps beside PyTorch's own loop, on batches that tracing never saw."""

import copy
import math
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn

import torchferry
from tests.support.oracle import assert_matches, randomise_norms
from tests.support.training import eager_step, saved
from torchferry.check.rng_replay import library_rng

STEPS = 50


def assert_follows(session, model, loss_fn, optimizer, batch):
    """Halfway, each group gets another learning rate."""
    ours, theirs, batches = [], [], [batch(number) for number in range(STEPS)]
    session.seed(0)
    with library_rng():
        for number, (inputs, targets) in enumerate(batches):
            if number == STEPS // 2:
                for place, group in enumerate(optimizer.param_groups):
                    group["lr"] /= 2 + place
                session.set_learning_rate([group["lr"] for group in optimizer.param_groups])
            ours.append(session.step(inputs, targets))
            theirs.append(eager_step(model, loss_fn, optimizer, inputs, targets))
    torch.testing.assert_close(torch.stack(ours), torch.stack(theirs), rtol=1e-4, atol=0)
    assert sum(ours[-10:]) < 0.8 * sum(ours[:10])
    assert session.steps_taken() == STEPS


def assert_same_weights(session, model, path, frozen=()):
    session.save(path)
    state = {key: one for key, one in model.state_dict().items() if not key.startswith(frozen)}
    assert_matches(
        dict(sorted(safetensors.torch.load_file(path).items())), dict(sorted(state.items()))
    )


def perceptron():
    torch.manual_seed(1)
    layers = nn.Linear(6, 24), nn.Tanh(), nn.Linear(24, 17), nn.ReLU(), nn.Linear(17, 3)
    model = nn.Sequential(*layers)
    options = [
        {"momentum": 0.9, "nesterov": True, "weight_decay": 0.01},
        {"momentum": 0.8, "dampening": 0.3, "lr": 0.2},
        {"momentum": 0.9},
        {"maximize": True, "lr": 0.003},
        {"weight_decay": 0.05},
        {"momentum": 0.5, "dampening": 0.5, "weight_decay": 0.1, "foreach": True},
    ]
    groups = [{"params": [x], **one} for x, one in zip(model.parameters(), options, strict=True)]
    return model, F.cross_entropy, torch.optim.SGD(groups, lr=0.1)


def points(count):
    x = torch.randn(count, 6)
    return x, x[:, :3].argmax(1)


@pytest.fixture(scope="module")
def mlp():
    rows = {0: torch.export.Dim("rows", min=1, max=40)}
    return torchferry.compile_training(*perceptron(), points(9), dynamic_shapes=(rows, rows))


def test_a_perceptron_under_each_option_of_sgd(mlp, tmp_path):
    model, loss_fn, optimizer = perceptron()
    session = mlp.session()
    assert_follows(session, model, loss_fn, optimizer, lambda n: points((40, 1, 33, 17)[n % 4]))
    assert_same_weights(session, model, tmp_path / "mlp.safetensors")
    x, _ = points(5)
    assert_matches(session(x), model(x))

    session.reset()
    assert_matches(session(x), perceptron()[0](x))
    assert session.steps_taken() == 0


def test_threads_change_no_bit(mlp):
    batches, sessions = [points(40) for _ in range(5)], [mlp.session(), mlp.session(threads=3)]
    for session in sessions:
        for batch in batches:
            session.step(*batch)
    assert saved(sessions[0]) == saved(sessions[1]) != saved(mlp.session())


def test_one_rate_for_all_groups_and_bad_rates(mlp):
    session, (x, y) = mlp.session(), points(8)
    session.set_learning_rate(0)
    before = session(x)
    session.step(x, y)
    assert torch.equal(session(x), before)
    state = saved(session)
    for bad in (-1, math.nan, math.inf, [1] * 5 + [-1], [0.1, 0.2], "fast", None):
        with pytest.raises(torchferry.InputError, match=r"^learning_rate: expected [^_]*$"):
            session.set_learning_rate(bad)
    assert saved(session) == state


def pictures(_=None):
    labels = torch.randint(3, (8,))
    return torch.randn(8, 3, 9, 10) + F.one_hot(labels, 3)[..., None, None], labels


def test_a_convolutional_network_with_batch_norm_under_adam(tmp_path):
    """The optimiser has begun in PyTorch, and the model comes in eval mode."""
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 6, 3, 2, 1, groups=2), nn.SiLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        nn.Linear(6, 3),
    )
    groups = [
        {"params": model[:4].parameters(), "weight_decay": 0.01},
        {"params": model[4:].parameters(), "amsgrad": True, "betas": (0.8, 0.9), "eps": 1e-4},
    ]
    loss_fn = nn.CrossEntropyLoss(torch.tensor([1, 2, 0.5]), label_smoothing=0.05)
    optimizer = torch.optim.Adam(groups, lr=0.01)
    eager_step(model, loss_fn, optimizer, *pictures())
    before = copy.deepcopy([model.state_dict(), optimizer.state_dict()["state"]])
    lib = torchferry.compile_training(model.eval(), loss_fn, optimizer, pictures())
    after = [model.state_dict(), optimizer.state_dict()["state"]]
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert not any(part.training for part in model.modules())

    untrained, session = copy.deepcopy(model), lib.session()
    assert_follows(session, model.train(), loss_fn, optimizer, pictures)
    assert_same_weights(session, model, path := tmp_path / "cnn.safetensors")
    untrained.load_state_dict(safetensors.torch.load_file(path))
    x, _ = pictures()
    for count in (1, 8):
        assert_matches(session(x[:count]), model.eval()(x[:count]))
        assert_matches(session(x[:count]), untrained(x[:count]))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        layers = nn.Embedding(4000, 64), nn.Linear(64, 512), nn.BatchNorm1d(7), nn.Dropout()
        self.encoder = randomise_norms(nn.Sequential(*layers, nn.GELU(), nn.Linear(512, 64)))
        self.encoder[0].requires_grad_(False)  # the rest is frozen by the optimiser's lacking it
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(64, 2))

    def forward(self, ids, weights):
        return self.head((self.encoder(ids) * weights[..., None]).sum(1))


def sentences(_=None):
    ids = torch.randint(6, (8, 7))
    return (ids * 700, torch.rand(8, 7)), torch.stack([ids.float().mean(1), ids[:, 0] % 2], 1)


def mapped_bytes(path):
    lines = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    spans = [line[0].split("-") for line in lines if line[-1] == str(path) and "w" not in line[1]]
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


def test_a_new_head_with_dropout_on_a_frozen_encoder_under_adamw(tmp_path):
    model = Tagger()
    optimizer = torch.optim.AdamW(model.head.parameters(), lr=0.02, weight_decay=0.3)
    lib = torchferry.compile_training(model, F.mse_loss, optimizer, sentences(), weights="file")
    session = lib.session()
    assert_follows(session, model, F.mse_loss, optimizer, sentences)
    assert_same_weights(session, model, tmp_path / "head.safetensors", frozen="encoder.")
    inputs, targets = sentences()
    assert_matches([session(*inputs), session(inputs)], [model.eval()(*inputs)] * 2)
    session.set_learning_rate(0)
    assert session.step(inputs, targets) != session.step(inputs, targets)

    # The frozen weights are there once, in the mapped file, and no gradient of one fits elsewhere.
    facts, frozen = lib.signature, sum(one.nbytes for one in model.encoder.parameters())
    assert frozen <= facts["weights"]["bytes"] < frozen + model.encoder[1].weight.nbytes
    assert mapped_bytes(lib.weights_file) >= frozen
    assert facts["training"]["parameters"] == ["head.1.weight", "head.1.bias"]
    assert facts["state_bytes"] < 5 * model.head[1].weight.nbytes
    widest_activation = 8 * 7 * 512 * 4
    assert facts["arena_bytes"] < 2 * widest_activation + model.encoder[1].weight.nbytes / 2

"""Whole models on Metal, against eager."""

import copy
from dataclasses import replace

import pytest
import torch
from torch import nn

import torchferry
from tests.support.metal.runs import (
    BOTH,
    QUIET_ABOUT_THIS_MACHINE,
    WRAPPING,
    assert_fell_back,
    assert_like_eager,
    assert_on_metal,
    call,
    kinds_on_cpu,
    run,
    self_test_buffers,
    with_each_shader_wrong,
)
from tests.support.oracle import randomise_norms

pytestmark = [pytest.mark.slow, QUIET_ABOUT_THIS_MACHINE]


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU())
        self.block = nn.Sequential(
            nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.Hardswish(), nn.Conv2d(16, 16, 1)
        )
        self.head = nn.Linear(16, 10)

    def forward(self, x):
        x = nn.functional.max_pool2d(self.stem(x), 2)
        return self.head((x + self.block(x)).mean((2, 3))).softmax(-1)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 32), nn.Embedding(48, 32)
        self.mix, self.norm = nn.Linear(32, 96), nn.LayerNorm(32)
        self.feed = nn.Sequential(nn.Linear(32, 48), nn.GELU(), nn.Linear(48, 32))

    def forward(self, ids, mask):
        x = self.words(ids) + self.places(torch.arange(ids.shape[1]))
        heads = self.mix(x).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        seen = nn.functional.scaled_dot_product_attention(*heads, mask[:, None, None])
        x = self.norm(x + seen.transpose(1, 2).flatten(2))
        x = x + self.feed(x)
        return x, x.mean(1)


class Stateful(nn.Module):
    """The sort splits a call into two command buffers, and `bias` is live across the gap."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(24, 24)
        self.register_buffer("memory", torch.randn(24))
        self.register_buffer("total", torch.zeros(24))

    def forward(self, x):
        bias = self.layer(self.memory + self.total)
        ranked = torch.tanh(self.layer(x + bias)).sort().values
        self.memory.copy_(self.layer(ranked) + bias / 2)
        self.total.add_(x)
        return ranked * self.memory + x

    def peek(self, scale):
        return self.total * scale


class Branching(nn.Module):
    def forward(self, x):
        def halve(count, y):
            return count + 1, y / 2 + x.cos()

        y = torch.cond(x.sum() > 0, torch.sin, torch.exp, (x,))
        count, y = torch.while_loop(lambda count, _: count < 3, halve, (torch.tensor(0), y))
        return y * count, y[x > 0.5] * 2


@pytest.fixture(scope="module")
def classifier():
    torch.manual_seed(0)
    return randomise_norms(Classifier())


@pytest.fixture(scope="module")
def encoder():
    torch.manual_seed(0)
    model, length = randomise_norms(Encoder()), {1: torch.export.Dim("n", min=1, max=48)}
    args = (torch.randint(50, (1, 9)), torch.ones(1, 9, dtype=torch.bool))
    return model, torchferry.compile(model, args, dynamic_shapes=(length, length), backend="metal")


@pytest.fixture(scope="module")
def stateful():
    torch.manual_seed(0)
    model, methods = Stateful().eval(), {"peek": (torch.ones(()),)}
    lib = torchferry.compile(
        model, torch.randn(24), methods=methods, backend="metal", max_buffer_bytes=1 << 20
    )
    return model, lib


def sentence(length):
    return call(torch.randint(50, (1, length)), torch.arange(length)[None] % 5 != 4)


def test_a_classifier_is_one_command_buffer(classifier):
    lib = torchferry.compile(classifier, torch.randn(1, 3, 18, 18), backend="metal")
    calls = [call(torch.randn(1, 3, 18, 18)) for _ in range(2)]
    result = run(lib, calls)
    assert_on_metal(result)
    assert_like_eager(result, classifier, calls)
    assert kinds_on_cpu(lib, result) == set()
    assert result.usage.command_buffers == self_test_buffers(lib) + 2


def test_an_int8_classifier_agrees_with_its_cpu_kernels(classifier):
    lib = torchferry.compile(
        classifier, torch.randn(1, 3, 18, 18), quantize="int8", backend="metal"
    )
    calls = [call(torch.randn(1, 3, 18, 18))]
    result = run(lib, calls)
    assert_on_metal(result)
    assert kinds_on_cpu(lib, result) == set()
    assert_like_eager(result, lib.session(backend="cpu"), calls)
    with_each_shader_wrong(lib)


@BOTH
def test_an_encoder_is_one_command_buffer_at_any_length(encoder, target):
    model, lib = encoder
    calls = [sentence(length) for length in (17, 1, 48, 4)]
    result = run(lib, calls, target)
    assert_on_metal(result)
    assert_like_eager(result, model, calls)
    assert kinds_on_cpu(lib, result) == {"check"}
    assert result.usage.command_buffers == self_test_buffers(lib, target) + len(calls)


def test_a_bad_index_gets_the_cpus_error(encoder):
    bad = call(torch.tensor([[3, 50]]), torch.ones(1, 2, dtype=torch.bool))
    with pytest.raises(torchferry.InputError, match="50"):
        run(encoder[1], [bad])


def history():
    steps = [call(torch.randn(24)) for _ in range(4)]
    return [*steps[:2], call(torch.tensor(3.0), method="peek"), *steps[2:]]


@BOTH
def test_state_passes_between_the_gpu_and_the_cpu(stateful, target):
    model, lib = stateful
    calls = history()
    result = run(lib, calls, target)
    assert_on_metal(result)
    assert_like_eager(result, copy.deepcopy(model), calls)
    assert "state update" in kinds_on_cpu(lib, result)
    assert result.usage.command_buffers == self_test_buffers(lib, target) + 4 * 2 + 1


@BOTH
@pytest.mark.parametrize("which", [3, 4], ids=["first half", "second half"])
def test_state_outlives_a_refusal(stateful, target, which):
    model, lib = stateful
    calls = history()
    result = run(lib, calls, target, fails_command_buffer=self_test_buffers(lib, target) + which)
    assert_fell_back(result, "did not complete a command buffer: the simulated device refused")
    assert_like_eager(result, copy.deepcopy(model), calls)


@BOTH
def test_a_reset_reaches_the_gpu(stateful, target):
    model, lib = stateful
    calls = [call(torch.randn(24), resets=True), call(torch.randn(24))]
    result = run(lib, [*history(), *calls], target)
    assert_on_metal(result)
    del result.outputs[: -len(calls)]
    assert_like_eager(result, copy.deepcopy(model), calls)


@pytest.mark.parametrize("fault", ["empty", "blank", "stale"])
def test_state_that_the_gpu_does_not_share_is_copied(stateful, fault):
    model, lib = stateful
    calls = history()
    calls[0], calls[2] = (
        replace(calls[0], switches_to="cpu"),
        replace(calls[2], switches_to="metal"),
    )
    result = run(lib, calls, WRAPPING, no_copy_fault=fault)
    assert_on_metal(result)
    assert_like_eager(result, copy.deepcopy(model), calls)


def test_branches_loops_and_sizes_from_data():
    model = Branching()
    lib = torchferry.compile(model, torch.randn(20), backend="metal")
    calls = [call(torch.randn(20) + shift) for shift in (1, -1, -9)]
    result = run(lib, calls)
    assert_on_metal(result)
    assert_like_eager(result, model, calls)

"""int8 and f16 weights: every kernel against plain arithmetic, and against the others."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import torchferry
from tests.support import needs
from tests.support.oracle import randomise_norms
from torchferry import emulate
from torchferry.quant.int8 import packing
from torchferry.targets import TARGETS


def error(got, expected):
    return float((got - expected).norm() / expected.norm())


class Extremes(nn.Module):
    """Weights that quantize without loss, with the largest sums that a kernel can meet."""

    def __init__(self):
        super().__init__()
        patterns = [[1, 1], [-1, -1], [1, -1], [-1, 1], [1, 0], [0, -1], [0, 0]]
        columns = [torch.tensor(pattern * 258) for pattern in patterns]
        self.weight = nn.Parameter(torch.stack(columns * 3)[:, :515].float())

    def forward(self, x):
        return F.linear(x, self.weight)


def extreme_rows():
    """Each holds only its range's two ends and zero, which all fall on levels."""
    alternating = (torch.arange(515) % 2).float()
    rows = [torch.ones(515), -torch.ones(515), alternating, -alternating, torch.zeros(515)]
    return torch.stack([*rows, alternating * 255 - 100, (1 - alternating) * 1e30])


@pytest.fixture(scope="module")
def extremes():
    shapes = [{0: Dim("n", min=1, max=16)}]
    return torchferry.compile(Extremes(), (extreme_rows(),), None, "x", shapes, quantize="int8")


def test_extreme_values_do_not_saturate(extremes):
    x = extreme_rows()
    got, exact = extremes(x), Extremes()(x).detach()
    # Two equal neighbours share the range: they are rounded from 63.5 to 64.
    largest = exact.abs().amax(1, keepdim=True)
    assert ((got - exact).abs() <= largest * (64 / 63.5 - 1) * 1.001).all()
    assert ((got - exact).abs()[:, 2:7] <= largest * 1e-6).all()


@pytest.mark.parametrize(
    ("target", "cpu", "isa"),
    [
        ("linux-x86_64", "Nehalem", "portable"),
        ("linux-x86_64", "Haswell", "avx2"),
        ("android-armv7", "cortex-a9", "neon"),
        ("android-arm64", "cortex-a53", "neon"),
        ("android-arm64", "neoverse-n1", "dotprod"),
        ("android-arm64", "max", "i8mm"),
        ("ios-arm64", "neoverse-n1", "dotprod"),
        ("ios-arm64", "max", "i8mm"),
        ("windows-arm64", "max", "i8mm"),
    ],
)
def test_every_kernel_gives_the_same_bits(extremes, target, cpu, isa):
    rows = torch.cat([extreme_rows(), torch.randn(9, 515)])
    inputs = [rows[:count] for count in (1, 2, 3, 4, 5, 6, 16)] + [rows[4:].flip(0)]
    calls = [emulate.Call("forward", [x.numpy()]) for x in inputs]
    result = needs.runner_or_skip(TARGETS[target], cpu).run(extremes.build(target), "x", calls)
    assert result.isa == isa
    for x, (got,) in zip(inputs, result.outputs, strict=True):
        np.testing.assert_array_equal(got, extremes(x).numpy())


@pytest.mark.parametrize("bad", [torch.nan, -torch.nan, torch.inf, -torch.inf])
def test_a_number_that_is_not_finite_spoils_its_row_and_no_other(extremes, bad):
    x = torch.randn(3, 515)
    x[1, 7] = bad
    assert extremes(x).isnan().all(1).tolist() == [False, True, False]


def test_no_two_neighbouring_weights_can_saturate():
    weights = np.random.default_rng(0).standard_cauchy((2, 3 * 21, 40)).astype(np.float32)
    weights[0, :, :2] = np.finfo(np.float32).max, 127
    words = packing.pack(weights.reshape(2, 3, 21, 40)).weights
    pairs = words[:, :, 2:].copy().view(np.int8).reshape(-1, 2).astype(int)
    assert np.abs(pairs).max() == 127 and np.abs(pairs.sum(1)).max() == 128


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolutions = nn.ModuleList(
            [
                nn.Conv2d(36, 41, 3, padding=1),
                nn.Conv2d(36, 24, (2, 3), stride=2, padding=(3, 1), dilation=2, groups=2),
                nn.Conv2d(36, 8, 1, stride=2, padding=1),
                nn.Conv2d(36, 34, 1, groups=2, bias=False),
                nn.Sequential(nn.Conv2d(36, 36, 3, padding=1), nn.BatchNorm2d(36), nn.ReLU6()),
            ]
        )
        self.linear = nn.Linear(36, 300)
        self.table = nn.Embedding(100, 36)
        self.batched = nn.Parameter(torch.randn(2, 36, 19))

    def forward(self, x, ids):
        *outputs, last = (layer(x) for layer in self.convolutions)
        tokens = self.table(ids)
        return *outputs, last + x, F.gelu(self.linear(tokens)), tokens @ self.batched


def layer_inputs(width):
    """The images differ in size by far, so each needs a range of its own."""
    x = (torch.randn(2, 36, 7, width) + 0.5) * torch.tensor([0.1, 3]).view(2, 1, 1, 1)
    return x, torch.randint(100, (2, width))


@pytest.mark.parametrize(("quantize", "most", "share"), [("int8", 0.02, 0.45), ("f16", 1e-3, 0.55)])
def test_layers(quantize, most, share):
    model, n = randomise_norms(Layers()), Dim.DYNAMIC(max=70)
    shapes = {3: n}, {1: n}
    lib = torchferry.compile(model, layer_inputs(5), dynamic_shapes=shapes, quantize=quantize)
    for width in (6, 70):
        inputs = layer_inputs(width)
        got = lib(*inputs)
        for ours, eagers in zip(got, model(*inputs), strict=True):
            assert all(error(*pair) < most for pair in zip(ours, eagers.detach(), strict=True))
        torch.testing.assert_close(lib.session(3)(*inputs), got, rtol=0, atol=0)
    steps = lib._artifact.facts["forward"].steps
    assert sum("int8" in step.kernel for step in steps) == (7 if quantize == "int8" else 0)
    assert 0 < max(loss.error for loss in lib.losses) < most
    assert 0 < lib.verify("linux-arm64", "max", inputs=layer_inputs(9)).error < most
    exact = torchferry.compile(model, layer_inputs(5), dynamic_shapes=shapes)
    assert lib.signature["weights"]["bytes"] < share * exact.signature["weights"]["bytes"]
    assert exact.losses == []


def test_verify_notices_a_target_that_is_worse_than_this_machine():
    layer = nn.Linear(32, 16)
    layer.bias.data.fill_(0.625)
    lib = torchferry.compile(layer, (torch.randn(4, 32),), quantize="int8")
    path = lib.build("android-x86_64")
    bias = np.full(16, 0.625, np.float32)
    path.write_bytes(path.read_bytes().replace(bias.tobytes(), (bias * 1.2).tobytes()))
    with pytest.raises(torchferry.MismatchError, match=r"on android-x86_64.*on this machine"):
        lib.verify("android-x86_64")

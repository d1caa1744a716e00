"""What 32-bit Arm does in software, and sizes that it cannot hold."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import torchferry
from tests.support.needs import runner_or_skip
from tests.support.oracle import assert_matches
from torchferry.emulate import Call
from torchferry.targets import TARGETS

pytestmark = pytest.mark.slow

ARMV7 = TARGETS["android-armv7"]


def arithmetic(a, b, x):
    small_a, small_b = a.int(), b.int() | 1
    return (
        *(a // b, a % b, torch.div(a, b, rounding_mode="trunc"), torch.fmod(a, b)),
        *(small_a // small_b, small_a % small_b),
        *(a.float(), a.double(), x.long(), x.float().long()),
    )


def numbers(random, count):
    """Of every length in bits, and of both signs."""
    sizes = random.integers(1 << 62, size=count) >> random.integers(62, size=count)
    return (sizes + 1) * random.choice([-1, 1], count)


def test_division_and_conversion_are_exact():
    random = np.random.default_rng(0)
    # The last two lie just beside a tie between two floats, and a double would round them onto it.
    edges = [0, 2**32 - 1, 2**32, 2**63 - 1, -(2**63), 2**60 + 2**36 + 1, 2**60 + 3 * 2**36 - 1]
    a = np.concatenate([edges, numbers(random, 3000)])
    b = np.concatenate([[7] * len(edges), numbers(random, 3000)])
    inputs = [a, b, numbers(random, len(a)) * 0.73]
    tensors = list(map(torch.from_numpy, inputs))
    lib = torchferry.compile(arithmetic, tuple(x.flip(0) for x in tensors))
    result = runner_or_skip(ARMV7).run(lib.build(ARMV7.name), lib.name, [Call("forward", inputs)])
    for got, expected in zip(result.outputs[0], arithmetic(*tensors), strict=True):
        np.testing.assert_array_equal(got, expected.numpy(), strict=True)


def test_more_working_memory_than_a_process_has_is_an_error():
    runner_or_skip(ARMV7)
    rows = {0: torch.export.Dim("n", min=1, max=1 << 28)}
    lib = torchferry.compile(
        lambda x: x.softmax(1).sum(0), (torch.randn(3, 4),), dynamic_shapes=[rows]
    )
    with pytest.raises(torchferry.Error, match=r"refused \d{10} bytes for a session"):
        lib.verify(ARMV7.name)


def test_subnormal_numbers_are_not_zero():
    runner_or_skip(ARMV7)
    x = torch.tensor([0, 1e-40, -1e-40] * 9)
    lib = torchferry.compile(
        lambda x, zeros: (torch.isin(x, zeros), x > 0, x.cummax(0)[1], x * 1e30),
        (x, torch.zeros(20)),
    )
    assert lib.verify(ARMV7.name).error == 0


def test_the_tuned_kernels_keep_subnormal_numbers():
    runner = runner_or_skip(ARMV7)
    torch.manual_seed(0)
    matrix, filters = torch.randn(32, 37), torch.randn(32, 32, 3, 3)
    depthwise = torch.randn(32, 1, 3, 3)

    def layers(x):
        rows, heads = x.reshape(-1, 32), x[:, :2]
        totals = rows.cumsum(1)
        return (
            rows @ (matrix * 1e30),
            (rows @ matrix[:, :32] + totals).relu(),
            F.conv2d(x, filters, padding=1),
            F.conv2d(x, depthwise, padding=1, stride=2, groups=32),
            F.conv2d(x, depthwise, dilation=2, groups=32),
            F.layer_norm(rows, [32]),
            F.scaled_dot_product_attention(heads, heads, heads),
        )

    lib = torchferry.compile(layers, (torch.randn(1, 32, 12, 12),))
    assert "winograd.c" in lib.sources
    images = [(torch.randn(1, 32, 12, 12) + 1) * scale for scale in (2e-39, 1)]
    result = runner.run(
        lib.build(ARMV7), lib.name, [Call("forward", [image.numpy()]) for image in images]
    )
    for image, outputs in zip(images, result.outputs, strict=True):
        assert_matches(tuple(map(torch.tensor, outputs)), layers(image))

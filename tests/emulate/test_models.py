"""One compiled model with every tuned kernel in it, run on every target."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import torchferry
from tests.support.needs import runner_or_skip
from tests.support.platforms import AWKWARD_NAME
from torchferry.emulate import Call
from torchferry.errors import InputError, UsageError
from torchferry.targets import TARGETS, host

pytestmark = pytest.mark.slow

X86 = [name for name, target in TARGETS.items() if target.arch == "x86_64"]
ONE_PER_SYSTEM = ["ios-arm64", "android-arm64", "linux-x86_64", "windows-x86_64", "windows-arm64"]


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 16, 3, stride=2, padding=1)
        self.depthwise = nn.Conv2d(16, 16, 3, padding=1, groups=16)
        self.embedding = nn.Embedding(50, 16)
        self.norm = nn.LayerNorm(16)
        self.head = nn.Linear(16, 21)

    def forward(self, image, ids):
        patches = self.depthwise(self.conv(image).relu()).flatten(2).transpose(1, 2)[:, None]
        words = self.norm(self.embedding(ids))[:, None]
        seen = functional.scaled_dot_product_attention(words, patches, patches)[:, 0]
        return self.head(functional.gelu(seen + words[:, 0])).sin(), ids * 2


def inputs(length):
    generator = torch.Generator().manual_seed(length)
    image = torch.randn(1, 3, 18, 14, generator=generator)
    return image, torch.randint(50, (1, length), generator=generator)


def call(*tensors):
    return Call("forward", [tensor.numpy() for tensor in tensors])


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return Everything().eval()


def compile_with(model, weights):
    sizes = (None, {1: torch.export.Dim("n", min=1, max=40)})
    return torchferry.compile(model, inputs(7), name="every", dynamic_shapes=sizes, weights=weights)


@pytest.fixture(scope="module")
def lib(model):
    return compile_with(model, "embedded")


@pytest.fixture(scope="module")
def lib_with_file(model):
    return compile_with(model, "file")


def assert_matches_eager(model, result, lengths):
    for length, (scores, doubled) in zip(lengths, result.outputs, strict=True):
        with torch.no_grad():
            expected = [tensor.numpy() for tensor in model(*inputs(length))]
        np.testing.assert_allclose(scores, expected[0], 0, 1e-4 * np.abs(expected[0]).max())
        np.testing.assert_array_equal(doubled, expected[1], strict=True)


@pytest.mark.parametrize("target", TARGETS)
def test_every_target_verifies(lib, target):
    runner = runner_or_skip(TARGETS[target])
    report = lib.verify(target)
    assert report.how == runner.how
    assert report.error <= 1e-4
    if TARGETS[target].arch != "x86_64":
        assert report.isa == "neon"


@pytest.mark.parametrize("target", TARGETS)
def test_sizes_other_than_the_traced_one_match_eager(model, lib, target):
    lengths = [40, 1, 13]
    calls = [call(*inputs(length)) for length in lengths]
    result = runner_or_skip(TARGETS[target]).run(lib.build(target), "every", calls, threads=3)
    assert_matches_eager(model, result, lengths)


def test_this_machine_gets_the_widest_kernels_that_it_has(lib):
    if host().name != "linux-x86_64":
        pytest.skip("reads the flags of an x86-64 processor from Linux")
    flags = set(Path("/proc/cpuinfo").read_text().split())
    has_avx512 = flags >= {"avx512f", "avx512dq", "avx512bw", "avx512vl"}
    assert lib.session().isa == (
        "avx512" if has_avx512 else "avx2" if flags >= {"avx2", "fma"} else "portable"
    )


@pytest.mark.parametrize("target", X86)
def test_a_cpu_without_avx2_gets_the_portable_kernels(lib, target):
    runner_or_skip(TARGETS[target], "Nehalem")
    report = lib.verify(target, cpu="Nehalem")
    assert report.isa == "portable"
    assert "Nehalem" in report.how


@pytest.mark.parametrize(
    ("target", "cpu", "isa"),
    [
        ("linux-x86_64", "qemu64", "portable"),  # no SSSE3 or SSE4
        ("linux-x86_64", "SandyBridge", "portable"),  # AVX without AVX2
        ("linux-x86_64", "Haswell,-fma", "portable"),
        ("linux-x86_64", "Haswell", "avx2"),
        ("android-arm64", "cortex-a76", "neon"),
    ],
)
def test_the_kernels_follow_the_cpu(lib, target, cpu, isa):
    runner_or_skip(TARGETS[target], cpu)
    assert lib.verify(target, cpu=cpu).isa == isa


@pytest.mark.parametrize("target", ONE_PER_SYSTEM)
def test_weights_in_a_file(model, lib_with_file, target, tmp_path):
    runner, library = runner_or_skip(TARGETS[target]), lib_with_file.build(target)
    content, weights = lib_with_file.weights_file.read_bytes(), tmp_path / AWKWARD_NAME
    weights.write_bytes(content)
    assert_matches_eager(model, runner.run(library, "every", [call(*inputs(9))], weights), [9])
    weights.write_bytes(content[:-1])
    with pytest.raises(UsageError, match="weights"):
        runner.run(library, "every", [call(*inputs(9))], weights)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (call(*inputs(41)), "ids.*41"),
        (call(inputs(3)[0], torch.tensor([[1, 50]])), "50"),
        (call(inputs(3)[0]), "2"),
        (Call("backward", []), "backward"),
    ],
    ids=["past the bound", "index", "count", "method"],
)
def test_the_librarys_error_comes_back_from_the_emulator(lib, bad, message):
    runner = runner_or_skip(TARGETS["ios-arm64"])
    with pytest.raises(InputError, match=message):
        runner.run(lib.build("ios-arm64"), "every", [call(*inputs(2)), bad])

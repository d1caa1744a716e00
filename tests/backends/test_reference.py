"""The reference back end: right by itself, and a second opinion on the quantized kernels."""

import re
import subprocess

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchferry
from tests.support.llm_models import greedy, tiny
from tests.support.needs import tool
from tests.support.oracle import assert_matches, assert_runs_like
from tests.support.steps import steps_of
from torchferry.kernels import kv_attention
from torchferry.quant import blockwise, int8
from torchferry.runtime.modules import collect

pytestmark = pytest.mark.slow


class Mixed(nn.Module):
    """Every kind of tuned kernel, at sizes that leave partial panels."""

    def __init__(self):
        super().__init__()
        self.convolutions = nn.ModuleList(
            [
                nn.Conv2d(32, 48, 3, padding=1),
                nn.Conv2d(32, 38, (3, 2), stride=(2, 1), padding=(2, 1), dilation=(1, 2), groups=2),
                nn.Conv2d(32, 21, 1, stride=2, bias=False),
                nn.Sequential(nn.Conv2d(32, 32, 3, padding=1, groups=32), nn.ReLU6()),
            ]
        )
        self.linear = nn.Linear(41, 41)
        self.norm = nn.LayerNorm(41)

    def forward(self, image, tokens, mask):
        x = self.norm(tokens)
        return (
            [convolution(image) for convolution in self.convolutions],
            F.gelu(self.linear(tokens) + tokens),
            x @ x.transpose(-1, -2),
            x.softmax(-1),
            F.scaled_dot_product_attention(x, x[:, :1], x[:, 1:], mask, enable_gqa=True),
            F.scaled_dot_product_attention(x, x, x, is_causal=True),
        )


def arguments(length):
    mask = torch.rand(length, length) < 0.7
    mask[0] = False
    return torch.randn(2, 32, 15, 14), torch.randn(3, 2, length, 41), mask


def compiled(model, **options):
    n = torch.export.Dim("n", min=2, max=40)
    dims = None, {2: n}, {0: n, 1: n}
    return torchferry.compile(model, arguments(9), dynamic_shapes=dims, **options)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return Mixed().eval()


@pytest.fixture(scope="module")
def lib(model):
    return compiled(model, backend="reference")


@pytest.mark.parametrize("length", [2, 17, 40])
def test_matches_eager(lib, model, length):
    assert_runs_like(lib, model, *arguments(length))


def test_nan_and_infinity_stay_in_their_places(lib, model):
    image, tokens, mask = arguments(5)
    image[0, 3, 7, 7], image[1, 20, 0, 0], tokens[1, 1, 2, 3] = torch.nan, torch.inf, torch.nan
    with torch.no_grad():
        assert_matches(lib(image, tokens, mask)[:4], model(image, tokens, mask)[:4])


def test_has_no_tuned_kernel_and_no_intrinsic(lib):
    """Each driver that the model calls is defined once, in the reference's own files."""
    called = set(re.findall(r"\b(tf_run_\w+)\(launch", lib.sources["model_kernels.h"]))
    assert called >= {"tf_run_matmul", "tf_run_depthwise", "tf_run_attention", "tf_run_softmax"}
    for driver in called:
        definition = re.compile(rf"^void {driver}\([^;]*?\) {{", re.MULTILINE)
        (home,) = (name for name, text in lib.sources.items() if definition.search(text))
        assert home.startswith("reference"), f"{driver} is in {home}"
    for name, text in lib.sources.items():
        assert not any(word in text for word in ("immintrin", "arm_neon", "avx2,fma")), name


def test_is_the_same_c_on_arm(lib):
    assert lib.verify("ios-arm64").isa == "portable"


@pytest.mark.parametrize("quantize", ["int8", "int8-blocks", "int4"])
def test_agrees_with_the_quantized_kernels(model, quantize):
    class Products(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList([*model.convolutions[:3], nn.Linear(75, 70)])

        def forward(self, image, rows):
            return [layer(image) for layer in self.layers[:3]], self.layers[3](rows).relu()

    products = Products().eval()
    example, inputs = ((torch.randn(2, 32, 6, 5), torch.randn(37, 75)) for _ in range(2))
    inputs[1][3], inputs[1][4, 9] = 0, torch.nan
    plain, tuned = (
        torchferry.compile(products, example, quantize=quantize, backend=backend)
        for backend in ("reference", "cpu")
    )
    assert f"{quantize[:4]} matmul" in " ".join(step.kernel for step in steps_of(plain))
    assert_matches(plain(*inputs), tuned(*inputs))


def test_a_language_model_gives_transformers_tokens():
    model, prompt = tiny("phi3"), list(range(5, 50))
    lib = torchferry.compile_llm(model, context=128, backend="reference")
    tokens = lib.session().generate_ids(prompt, max_tokens=32, temperature=0)
    assert tokens == greedy(model, prompt, 32)


def test_a_half_cache_gives_the_tuned_kernels_tokens():
    model, prompt = tiny("qwen2"), list(range(5, 80))
    plain, tuned = (
        torchferry.compile_llm(model, context=128, quantize="f16", backend=backend)
        .session()
        .generate_ids(prompt, max_tokens=24, temperature=0)
        for backend in ("reference", "cpu")
    )
    assert plain == tuned
    assert len(set(plain)) > 5


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_a_systems_compiler_finds_nothing_to_warn_of(lib, compiler, tmp_path):
    sources = lib.sources | collect(int8.REFERENCE, blockwise.REFERENCE, kv_attention.REFERENCE)
    for name, text in sources.items():
        (tmp_path / name).write_text(text)
    units = [name for name in sources if "reference" in name and name.endswith(".c")]
    assert len(units) == 6
    flags = "-std=gnu11", "-O2", "-Wall", "-Wextra", "-Werror", "-c"
    subprocess.run([tool(compiler), *flags, *units], cwd=tmp_path, check=True)

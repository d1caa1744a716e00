"""A format is one row: real kernels agree with theirs, and a made-up format needs no more."""

import copy
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchferry
from tests.support import llm_models, needs
from tests.support.oracle import assert_matches
from torchferry import emulate
from torchferry.artifact.artifact import Artifact, optimized
from torchferry.artifact.options import Options
from torchferry.backends import BACKENDS
from torchferry.capture.export import Method, capture
from torchferry.ir.dtype import DType
from torchferry.ir.scalar import load
from torchferry.lower import DECOMPOSITIONS
from torchferry.quant import FORMATS, format_named, llm_formats
from torchferry.quant.format import EIGHT_BIT_LIMITS, Packed, WeightFormat
from torchferry.quant.round_trip import round_trip
from torchferry.targets import TARGETS, host


def pack_offsets(weights):
    """Unsigned bytes around 100, with the columns first and one scale for the whole layer."""
    scale = np.abs(weights).max(keepdims=True).astype(np.float32).ravel() / 100
    return Packed(np.rint(weights / scale + 100).astype(np.uint8).T.copy(), scale)


def dequantize_offset(stored, place):
    level = load(stored.weights, place[::-1]).to(DType.float32) - 100
    return level * load(stored.scales, [place.group * 0])


OFFSETS = WeightFormat(
    name="offsets",
    llm_name="offsets",
    bytes_per_weight=1,
    limits=EIGHT_BIT_LIMITS,
    pack=pack_offsets,
    dequantize=dequantize_offset,
    takes=lambda layer: True,
)


@pytest.fixture
def offsets(monkeypatch):
    monkeypatch.setitem(FORMATS, "offsets", f"{__name__}:OFFSETS")


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.linear = nn.Embedding(70, 75), nn.Linear(75, 37)
        self.batched = nn.Parameter(torch.randn(2, 75, 19))
        self.convolution = nn.Conv2d(42, 22, (2, 3), groups=2)

    def forward(self, x, ids, image):
        tied = F.linear(x, self.table.weight)
        return self.table(ids), tied, self.linear(x), x @ self.batched, self.convolution(image)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return Layers().requires_grad_(False).eval()


@pytest.fixture(scope="module")
def inputs():
    torch.manual_seed(1)
    return torch.randn(2, 40, 75), torch.randint(70, (9,)), torch.randn(2, 42, 4, 5)


@pytest.fixture(scope="module")
def method(model, inputs):
    return capture(model, {"forward": Method(inputs)}, DECOMPOSITIONS)[0].aten


def artifact_of(method, name, **options):
    options = Options(quantize=name, **options)
    return Artifact(optimized([method], options, name), options)


def call_of(inputs):
    return emulate.Call("forward", [x.numpy() for x in inputs])


def with_offsets(model):
    """What the made-up format stands for, worked out without it."""
    model = copy.deepcopy(model)
    for weights in (one for one in model.parameters() if one.dim() > 1):
        scale = weights.abs().max() / 100
        weights.copy_(((weights / scale + 100).round() - 100) * scale)
    return model


def test_a_made_up_format_compiles_and_is_judged(offsets, model, inputs):
    lib = torchferry.compile(model, inputs, quantize="offsets")
    assert_matches(lib(*inputs), with_offsets(model)(*inputs))
    assert all(0.001 < loss.error < 0.03 for loss in lib.losses)
    count = sum(one.numel() for one in model.parameters())
    assert count < lib.signature["weights"]["bytes"] < 1.1 * count
    assert lib.signature["quantize"] == "offsets"
    assert llm_formats()["offsets"] is OFFSETS


@pytest.mark.slow
def test_a_language_model_takes_a_made_up_format(offsets):
    model = llm_models.tiny("llama", num_hidden_layers=1).requires_grad_(False)
    lib = torchferry.compile_llm(model, 32, "offsets")
    assert 0.001 < lib.losses[0].error < 0.1
    assert lib.signature["weights"]["bytes"] < 1.2 * model.num_parameters()


@pytest.mark.parametrize("backend", [name for name in BACKENDS if name != "cpu"])
def test_a_made_up_format_runs_on_every_back_end(offsets, model, inputs, method, backend):
    row, target = BACKENDS[backend], host()
    library = needs.xnnpack() if row.takes_library else None
    if not row.is_on(target):
        target = TARGETS[f"ios-sim-{target.arch}"]
    if backend == "accelerate":
        needs.openblas(target.arch)
    artifact = artifact_of(method, "offsets", backend=backend, backend_library=library)
    result = artifact.run(needs.runner_or_skip(target), [call_of(inputs)])
    assert (result.backend, result.notice) == (backend, None)
    got = tuple(torch.from_numpy(array.copy()) for array in result.outputs[0])
    assert_matches(got, with_offsets(model)(*inputs))


def test_a_gpu_declines_kernels_that_it_has_no_shader_for(monkeypatch, method, tmp_path):
    int8 = format_named("int8")
    other = replace(int8, name="other", kernels=replace(int8.kernels, folder=tmp_path))
    monkeypatch.setattr(sys.modules[__name__], "OTHER", other, raising=False)
    monkeypatch.setitem(FORMATS, "other", f"{__name__}:OTHER")
    steps = artifact_of(method, "other", backend="metal").facts["forward"].steps
    reasons = [step.declined for step in steps if "int8" in step.kernel]
    assert reasons == ["there is no shader for weights in other"] * 4


def near_weights(format, weights):
    return torch.from_numpy(round_trip(format, weights.numpy()))


def near_input(format, rows, taps=1):
    if not format.kernels:
        return rows
    return torch.from_numpy(format.kernels.input.round_trip(rows.numpy(), taps))


@pytest.mark.parametrize("name", list(FORMATS))
def test_kernels_agree_with_their_dequantizing_expression(model, inputs, method, name):
    format, (x, ids, image) = format_named(name), inputs
    assert format.name == name

    def matmul(format, weights):
        return near_input(format, x) @ near_weights(format, weights[:, None])[:, 0]

    table = model.table.weight.T[None]
    expected = {
        1: matmul(format.finest, table),
        2: matmul(format, model.linear.weight.T[None]) + model.linear.bias,
    }
    if name != "int8":
        expected[0] = near_weights(format.finest, table[None])[0, 0].T[ids]
    if name in ("int8", "f16"):
        expected[3] = matmul(format, model.batched)
        filters = model.convolution.weight.reshape(2, 11, 21, 6).permute(0, 3, 2, 1)
        filters = near_weights(format, filters).permute(0, 3, 2, 1).reshape(22, 21, 2, 3)
        pixels = near_input(format, image.reshape(2, 2, 21, -1).mT, 6).mT.reshape(image.shape)
        expected[4] = F.conv2d(pixels, filters, model.convolution.bias, groups=2)
    (outputs,) = artifact_of(method, name).answers([call_of(inputs)])
    for number, exact in enumerate(model(*inputs)):
        got, near = torch.from_numpy(outputs[number]), expected.get(number, exact)
        # A last bit can tip one of the input's levels, but far less than quantizing changes.
        most = (near - exact).norm() / 20 + exact.norm() * 1e-6
        assert (got - near).norm() <= most, number


def test_the_names_are_there_without_numpy():
    script = "import sys, torchferry.quant as q; print(*q.FORMATS, 'numpy' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert printed.split() == [*FORMATS, "False"]

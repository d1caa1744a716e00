"""Models that need all of torchferry's C build without a warning, and give eager's results."""

import shlex
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn, special
from torch.export import Dim
from torch.utils import _pytree as pytree

import torchferry
from tests.support.needs import tool
from tests.support.oracle import assert_matches
from tests.support.source import Call, run_calls
from torchferry import vision
from torchferry.halves import as_tensor

pytestmark = pytest.mark.slow

STATIC_CROSS_BUILD = "-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_EXE_LINKER_FLAGS=-static"


class Broad(nn.Module):
    def __init__(self):
        super().__init__()
        self.chain = nn.Sequential(
            nn.Conv2d(3, 16, 1),
            nn.Conv2d(16, 16, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 32, 1),
            nn.ReLU6(),
            nn.Conv2d(32, 32, 3, padding=1, groups=32),
            nn.SiLU(),
            nn.Conv2d(32, 8, 1),
            nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=8),
            nn.Conv2d(8, 8, (1, 9), padding=(0, 4), groups=8),  # too wide for the sliding kernel
        )
        self.preprocess = vision.Preprocess((14, 14))

    def forward(self, pixels):
        image = self.chain(self.preprocess(pixels))
        tokens = F.layer_norm(F.max_pool2d(image, 2).flatten(2).mT, (8,))[None]
        return F.scaled_dot_product_attention(tokens, tokens, tokens).softmax(-1)

    def control(self, x, ids):
        chosen = torch.cond(x.sum() > 0, torch.sin, torch.tanh, (x,))
        count, grown = torch.while_loop(
            lambda n, y: y.sum() < 100, lambda n, y: (n + 1, y * 2), (torch.tensor(0), x.abs() + 1)
        )
        return chosen[ids], count, grown.cumsum(0), x[x > 0], x.half().bfloat16().float()

    def algebra(self, matrix):
        square = matrix @ matrix.T + torch.eye(4)
        return (
            torch.linalg.solve(square, matrix),
            torch.linalg.svdvals(matrix),
            torch.linalg.matrix_exp(matrix),
            torch.fft.rfft(matrix).abs(),
            matrix.sort().indices,
        )

    def functions(self, x):
        smooth = special.bessel_j0(x) + x.lgamma() + x.erfinv() + special.hermite_polynomial_h(x, 3)
        corners = x.view(4, 2)
        kept = vision.nms(torch.cat([corners, corners + 1], 1), x[:4], 0.4)
        certain_draws = torch.binomial((x * 9).floor(), x.round())
        pathwise = torch._standard_gamma_grad(x + 1, x / 2)
        return smooth, x.frexp().exponent, kept, certain_draws, pathwise

    def foregone(self, x):
        """The type alone settles these."""
        return torch.stack([x >= 0, x > 255, x.isnan()]), x.abs().clamp(0, 255).maximum(x)


def arguments(rows, sign):
    return {
        "forward": (torch.randint(0, 256, (9, 21, 3), dtype=torch.uint8),),
        "control": (torch.randn(rows) + sign, torch.randint(0, rows, (3,))),
        "algebra": (torch.randn(4, 4),),
        "foregone": (torch.tensor([0, rows, 255], dtype=torch.uint8),),
        "functions": (torch.rand(8),),
    }


@pytest.fixture(scope="module")
def packaged(tmp_path_factory):
    torch.manual_seed(0)
    broad = Broad().eval()
    narrow = nn.Sequential(nn.Conv2d(16, 20, 3), nn.ReLU(), nn.Flatten(), nn.Linear(120, 5))
    methods = arguments(5, 1)
    rows = {0: Dim("rows", min=2, max=40)}
    methods["control"] = torchferry.Method(methods["control"], dynamic_shapes=(rows, None))
    example = methods.pop("forward")
    libraries = (
        torchferry.compile(broad, example, name="broad", methods=methods),
        torchferry.compile(narrow, (torch.randn(2, 16, 4, 5),), name="narrow", quantize="int8"),
    )
    calls = [(broad, Call(libraries[0], *call)) for call in arguments(30, -1).items()]
    calls.append((narrow, Call(libraries[1], "forward", (torch.randn(2, 16, 4, 5),))))
    out = tmp_path_factory.mktemp("dist")
    return libraries, [library.package("source", out=out)[0] for library in libraries], calls


def assert_runs_like_eager(packaged, work, *settings, **options):
    _, folders, calls = packaged
    results = run_calls([call for _, call in calls], folders, work, *settings, **options)
    for (model, call), result in zip(calls, results, strict=True):
        assert result.status == 0, result.message
        got = list(map(as_tensor, result.outputs))
        expected = pytree.tree_leaves(getattr(model, call.method)(*call.inputs))
        if call.library.signature["quantize"]:
            torch.testing.assert_close(got, expected, rtol=0, atol=0.02)
            expected = [call.library(*call.inputs)]
        assert_matches(got, expected, call.method)
    return results


def test_the_models_need_every_hand_written_file(packaged):
    libraries, _, _ = packaged
    root, folders = Path(torchferry.__file__).parent, ("kernels", "quant", "lower")
    written = {path.name for folder in folders for path in root.glob(f"{folder}/**/*.[ch]")}
    # A library has one family of quantized kernels: test_blockwise.py builds the other.
    # test_decoder.py builds a language model's attention.
    # test_reference.py builds the reference.
    others = "blockwise", "kv_", "half_lanes", "reference"
    written = {name for name in written if not name.startswith(others)}
    assert len(written) > 40
    assert written - {name for library in libraries for name in library.sources} == set()
    kernels = libraries[0].sources["model_kernels.h"]
    assert all(part in kernels for part in ("&expand_matmul", "&project_matmul", "tf_run_winograd"))


@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_the_systems_compilers(packaged, compiler, tmp_path):
    results = assert_runs_like_eager(packaged, tmp_path, compiler=compiler)
    assert results[0].isa == packaged[0][0].session().isa


def test_gcc_builds_arms_optional_instructions(packaged, tmp_path):
    libraries, folders, calls = packaged
    results = assert_runs_like_eager(
        (libraries, folders[1:], calls[-1:]),
        tmp_path,
        *STATIC_CROSS_BUILD,
        compiler=tool("aarch64-linux-gnu-gcc"),
        emulator=[tool("qemu-aarch64")],
    )
    assert results[0].isa == "i8mm"


def test_a_platform_that_is_no_target(packaged, tmp_path):
    qemu = tool("qemu-riscv64")
    compiler = tmp_path / "riscv-cc"
    zig = shlex.join([sys.executable, "-m", "ziglang"])
    compiler.write_text(f'#!/bin/sh\nexec {zig} cc -target riscv64-linux-musl "$@"\n')
    compiler.chmod(0o755)
    results = assert_runs_like_eager(
        packaged, tmp_path, *STATIC_CROSS_BUILD, compiler=str(compiler), emulator=[qemu]
    )
    assert {result.isa for result in results} == {"portable"}

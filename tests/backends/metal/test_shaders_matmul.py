"""Matmul and convolution shaders on the simulated GPU: against eager, or the CPU if quantized."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from tests.support.metal.shader_runs import assert_gpu_matches, compiled, kernels_of, spoiled
from tests.support.oracle import randomise_norms
from tests.support.steps import steps_of

pytestmark = pytest.mark.slow

DEPTH, WORDS = 203, 77
ROWS = Dim("rows", min=1, max=100)


class Matmuls(nn.Module):
    """No product reads another's result, or a last bit could tip one of its quantized levels."""

    def __init__(self):
        super().__init__()
        self.table, self.other_table = nn.Embedding(WORDS, DEPTH), nn.Embedding(WORDS, 33)
        self.plain, self.square = nn.Linear(DEPTH, 45, bias=False), nn.Linear(DEPTH, DEPTH)
        self.gated, self.shallow = nn.Linear(DEPTH - 3, 17), nn.Linear(3, 1)

    def forward(self, x, ids):
        shortcut = x.flip(1).cumsum(0)
        return {
            "plain": self.plain(x),
            "onto its residual": (self.square(x) + shortcut).clamp(-1, 2).cumsum(0),
            "strided and finished": F.silu(self.gated(x[:, 3:])) * x[:, :17],
            "shallow": self.shallow(x[:, :3]),
            "tied": (F.linear(x, self.table.weight), self.table(ids)),
            "looked up": self.other_table(ids),
        }


def matmul_inputs(rows):
    return torch.randn(rows, DEPTH), torch.randint(WORDS, (rows,))


@pytest.mark.parametrize("quantize", [None, "f16", "int8", "int8-blocks", "int4"])
def test_linear_layers_and_tables(quantize):
    model = Matmuls().eval()
    lib = compiled(model, matmul_inputs(5), ({0: ROWS}, {0: ROWS}), quantize=quantize)
    assert any(kernel.endswith("matmul + bias + residual + clamp") for kernel in kernels_of(lib))
    calls = [matmul_inputs(rows) for rows in (1, 4, 5, 32, 71)]
    calls += [(spoiled(x), ids) for x, ids in (calls[1], calls[2])]
    calls.append((calls[0][0] * 0, calls[0][1]))
    assert_gpu_matches(lib, lib if quantize else model, calls)


def test_the_cpu_kernels_can_multiply_what_the_gpu_quantized():
    table, layer = nn.Embedding(WORDS, DEPTH), nn.Linear(DEPTH, 45)

    def both_widths(x, ids):
        return table(ids), torch.erfc(F.linear(x, table.weight) / 9), torch.erfc(layer(x))

    lib = compiled(both_widths, matmul_inputs(5), ({0: ROWS}, {0: ROWS}), quantize="int4")
    assert [step.offloaded for step in steps_of(lib)].count("quantizing shader") >= 2
    calls = [matmul_inputs(1), matmul_inputs(71)]
    assert_gpu_matches(lib, lib, calls, declined={"there is no shader for erfc"})


def batched(left, right):
    return left @ right, (left.mT @ left).relu(), left[:, :2] @ right + 1


def test_batches_of_computed_matrices_with_every_size_dynamic():
    def inputs(batch, rows, depth, columns):
        return torch.randn(batch, rows, depth), torch.randn(batch, depth, columns)

    batch, depth, columns = (Dim(name, min=2, max=300) for name in ("batch", "depth", "columns"))
    shapes = {0: batch, 1: Dim("rows", min=3, max=50), 2: depth}, {0: batch, 1: depth, 2: columns}
    lib = compiled(batched, inputs(3, 5, 7, 9), shapes)
    assert_gpu_matches(lib, batched, [inputs(2, 3, 2, 2), inputs(3, 33, 131, 49)])


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 9, 7, 2, 3), nn.BatchNorm2d(9), nn.ReLU())
        self.same = nn.Conv2d(34, 34, 3, padding=1)
        self.depthwise = nn.Conv2d(34, 34, 3, padding=1, groups=34, bias=False)
        self.others = nn.ModuleDict(
            {
                "uneven": nn.Conv2d(34, 5, (2, 3), (2, 1), (0, 3), (1, 2), bias=False),
                "pointwise": nn.Sequential(nn.Conv2d(34, 40, 1, 2, 1), nn.Hardswish()),
                "grouped": nn.Sequential(nn.Conv2d(34, 38, 3, 2, 1, groups=2), nn.SiLU()),
                "grouped pointwise": nn.Conv2d(34, 6, 1, groups=2),
                "depthwise": nn.Sequential(nn.Conv2d(34, 34, 5, 2, 4, 2, groups=34), nn.ReLU6()),
                "multiplied": nn.Conv2d(34, 68, 3, groups=34),
                "transposed": nn.ConvTranspose2d(34, 3, 3, 2),
            }
        )

    def forward(self, x):
        x = x.permute(0, 3, 1, 2)
        results = {name: layer(x) for name, layer in self.others.items()} | {
            "stem": self.stem(x[:, :3]),
            "residual": (self.same(x) + x).relu(),
            "depthwise residual": F.gelu(self.depthwise(x) + x),
        }
        # As they are computed, or the last operators would go into a copy and not an epilogue.
        return {name: result.permute(0, 2, 3, 1) for name, result in results.items()}


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_convolutions(quantize):
    model = randomise_norms(Convolutions())
    sizes = {0: Dim("images", min=1, max=4), 1: Dim("height", min=5, max=20)}
    lib = compiled(model, (torch.randn(2, 8, 4, 34),), (sizes,), quantize=quantize)
    for stages in ("bias + residual + clamp", "residual + elementwise"):
        assert any(kernel.endswith(f"convolution + {stages}") for kernel in kernels_of(lib))
    calls = [torch.randn(1, 5, 4, 34), torch.randn(3, 13, 4, 34), spoiled(torch.randn(4, 6, 4, 34))]
    assert_gpu_matches(lib, lib if quantize else model, [(x,) for x in calls])

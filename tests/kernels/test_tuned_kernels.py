"""The tuned kernels at sizes around every tile and block edge, on each instruction set."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchferry
from tests.support.ir import compiled_graphs, kernels_of, nodes_of
from tests.support.oracle import (
    Each,
    assert_right_on_other_processors,
    assert_runs_like,
    compile_and_compare,
    randomise_norms,
)
from torchferry.ir.nodes import Matmul


def test_linear_layers():
    sizes = [(rows, 7, 33) for rows in range(1, 14)]
    sizes += [(3, 1, 1), (50, 4, 16), (13, 385, 17), (7, 1001, 5), (1, 900, 40), (211, 200, 210)]
    sizes += [(8, 5, columns) for columns in (24, 47, 48, 49, 64, 65, 80, 100, 129)]
    model = Each(nn.Linear(depth, columns, bias=rows % 2) for rows, depth, columns in sizes)
    with compiled_graphs() as graphs:
        lib = compile_and_compare(model, lambda: tuple(torch.randn(r, d) for r, d, _ in sizes))
    assert kernels_of(*graphs) == {"matmul": len(sizes)}
    assert_right_on_other_processors(lib)


def test_batched_products_read_the_right_batch():
    fixed = torch.randn(4, 16, 9)

    def model(a, b, row):
        return {
            "distinct": a @ b,
            "broadcast": (a[:1] @ b, a @ b[0], a[:, None] @ b),
            "constant": (a @ fixed, fixed.transpose(1, 2) @ b, a @ fixed[:1]),
            "strided": (b.transpose(1, 2) @ a.transpose(1, 2), a[:, ::2, 2:] @ b[:, 2:]),
            "vectors": (a @ row, row @ b, row @ row),
            "scaled": torch.addmm(row[:8], a[0], b[1], beta=0.5, alpha=2),
            "einsum": torch.einsum("bij,bjk->ik", a, b),
            "empty": a[:, :, :0] @ b[:, :0],
            "other types": (a.double() @ b.double(), (a * 9).long() @ (b * 9).long()),
        }

    lib = compile_and_compare(
        model, lambda: (torch.randn(4, 8, 16), torch.randn(4, 16, 8), torch.randn(16))
    )
    assert_right_on_other_processors(lib)


def test_convolutions():
    layers = [
        nn.Conv2d(3, 20, 7, 2, 3),
        nn.Conv2d(3, 8, 4, 4),
        nn.Conv2d(5, 7, (1, 3), padding=(2, 0), dilation=2),
        nn.Conv2d(16, 16, 1),
        nn.Conv2d(17, 33, 1, 2, bias=False),
        nn.Conv2d(20, 18, (3, 2), (1, 2), (1, 2), (2, 1)),
        nn.Conv2d(18, 16, 4, padding="same"),
        nn.Conv2d(400, 5, (1, 2), 5),
        nn.Conv2d(150, 17, 3, 4, 1),
        nn.Conv2d(12, 18, 3, groups=3),
        nn.Conv2d(6, 12, 3, groups=6),
        nn.Conv2d(16, 16, 3, 1, 1, groups=16),
        nn.Conv2d(41, 41, 5, 2, 2, groups=41, bias=False),
        nn.Conv2d(24, 24, (3, 1), 1, 3, 3, groups=24),
        nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"),
        nn.Conv2d(5, 5, 5, 1, 2, groups=5),
        nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2),
        nn.ConvTranspose2d(7, 20, (2, 3), (3, 1), (0, 2), dilation=2, bias=False),
    ]
    with compiled_graphs() as graphs:
        lib = compile_and_compare(
            Each(layers),
            lambda: tuple(torch.randn(2, layer.in_channels, 11, 14) for layer in layers),
        )
    assert kernels_of(*graphs)["depthwise convolution"] == 4
    assert_right_on_other_processors(lib)


def test_convolutions_of_other_ranks_and_computed_weights():
    def model(x, weight, volume):
        return (
            F.conv1d(x, weight, weight[:, 0, 0], 2, 3, 2),
            F.conv1d(x[0, :2], weight[:, :2], padding=1),
            F.conv1d(x, weight.transpose(0, 1)[:, :1], groups=20),
            F.conv1d(x[:, :7], weight[:, :1], weight[:, 1, 1], groups=7),
            F.conv_transpose1d(x[:, :7], weight, stride=2),
            F.conv1d(x.double(), weight.double()),
            F.conv3d(volume, volume[:, :, :2, :3, :2], padding=1),
        )

    compile_and_compare(
        model, lambda: (torch.randn(2, 20, 31), torch.randn(7, 20, 3), torch.randn(2, 3, 4, 5, 6))
    )


class Epilogues(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(20, 20, 3, padding=1, bias=n % 2) for n in range(6))
        self.depthwise = nn.Conv2d(20, 20, 3, groups=20)
        self.grouped = nn.Conv2d(20, 20, 1, groups=2)
        self.norms = nn.ModuleList(nn.BatchNorm2d(20) for _ in range(6))
        self.linear = nn.Linear(9, 21)

    def forward(self, x):
        a, b, c, d, e, f = (conv(x) for conv in self.convs)
        padded = self.depthwise(F.pad(x, (0, 2, 1, 1)))
        images = {
            "residual": (self.norms[0](a) + self.norms[1](b)).relu(),
            "clamp then add": F.relu6(c).relu() + x,
            "silu": F.silu(self.norms[2](d)),
            "norm after relu": self.norms[3](e.relu()),
            "one user": f.relu(),
            "another user": f * 2,
            "depthwise": F.hardswish(self.norms[4](padded) + x),
            "grouped": self.norms[5](self.grouped(x)).tanh() * x[:, :1],
        }
        # Channels last, as the next convolution would want them.
        results = {name: image.permute(0, 2, 3, 1) for name, image in images.items()}
        return results | {"linear": F.gelu(self.linear(x) * 0.5 + 1) - x[..., :1]}


def test_epilogues_are_fused_and_right():
    model = randomise_norms(Epilogues())
    with compiled_graphs() as graphs:
        lib = compile_and_compare(model, lambda: (torch.randn(2, 20, 7, 9),))
    fused = [(node.kernel.name, node.epilogue) for node in nodes_of(*graphs, Matmul) if node.bias]
    assert "convolution" in {name for name, it in fused if it.residual and it.low == 0}
    assert {"depthwise convolution", "matmul"} <= {name for name, it in fused if it.finish}
    with_nan = torch.randn(2, 20, 7, 9)
    with_nan[1, 3, 2, 2] = math.nan
    assert_runs_like(lib, model, with_nan)
    assert_right_on_other_processors(lib)


def test_a_residual_that_nothing_else_needs_is_overwritten():
    first, wide, deep, square = (
        nn.Linear(*sizes) for sizes in ((4, 77), (77, 900), (900, 77), (77, 77))
    )

    def model(x):
        x = first(x)
        kept = x = x + deep(wide(x).relu())
        x = x + deep(wide(x).tanh())
        x = x + square(x)
        return (x + deep(wide(x))).sum(0) + kept.sum(0)

    compile_and_compare(model, lambda: (torch.randn(230, 4),))
    lib = compile_and_compare(
        lambda x, y: (first(x) + deep(y)).sum(0),
        lambda: (torch.randn(230, 4), torch.randn(230, 900)),
    )
    assert lib.signature["arena_bytes"] < 230 * 4 * (4 + 900 + 77 + 10)


def test_attention_to_scores_that_are_not_finite():
    def model(q, k, bias):
        return F.scaled_dot_product_attention(q, k, k, bias)

    q, k, bias = torch.randn(1, 1, 6, 8), torch.randn(1, 1, 21, 8), torch.zeros(6, 21)
    lib = torchferry.compile(model, (q, k, bias))
    bias[0, 3], bias[1, 20], bias[2, :20], bias[3, 1:] = math.nan, math.nan, -math.inf, -87.5
    bias[4] = torch.finfo(torch.float32).min
    assert_runs_like(lib, model, q.flip(2), k, bias)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_attention(dtype):
    attend = F.scaled_dot_product_attention

    def model(q, k, v, keep, bias):
        return {
            "plain": attend(q, k, v),
            "scale": attend(q, k, v, scale=-0.7),
            "causal": (attend(q, k, v, is_causal=True), attend(k, q, q, is_causal=True)),
            "masks": (attend(q, k, v, keep), attend(q, k, v, bias), attend(q, k, v, keep[..., :1])),
            "shared heads": attend(q, k[:, :2], v[:, :2], enable_gqa=True),
            "ranks": (attend(q[0], k[0], v[0]), attend(q[0, 0], k[0, 0], v[0, 0])),
            "broadcast": attend(q, k[:1], v[:1]),
            "one key": attend(q, k[:, :, :1], v[:, :, :1]),
        }

    def make_args():
        keep = torch.rand(2, 1, 53, 37) > 0.3
        keep[0, 0, 5] = False
        shapes = [(2, 4, 53, 10), (2, 4, 37, 10), (2, 4, 37, 19), (4, 1, 37)]
        q, k, v, bias = (torch.randn(shape, dtype=dtype) for shape in shapes)
        return q, k, v, keep, bias

    with compiled_graphs() as graphs:
        lib = compile_and_compare(model, make_args)
    if dtype == torch.float32:
        assert kernels_of(*graphs)["attention"] == 12
        assert_right_on_other_processors(lib)


def test_transformer_layer_from_torch_nn():
    layer = nn.TransformerEncoderLayer(32, 4, 48, batch_first=True, activation="gelu")
    model = randomise_norms(nn.TransformerEncoder(layer, 2))
    padding = torch.arange(9) >= torch.tensor([[9], [4]])
    lib = torchferry.compile(model, (torch.randn(2, 9, 32), None, padding))
    assert_runs_like(lib, model, torch.randn(2, 9, 32), None, padding.flip(0))


@pytest.mark.parametrize("rows", [1, 13])
def test_many_small_terms_are_not_lost_beside_a_large_bias(rows):
    """Each term is under half a unit in the bias's last place, and together they are 1e-3."""
    x, weight, bias = torch.full((rows, 20_000), 5e-8), torch.ones(19, 20_000), torch.ones(19)
    lib = torchferry.compile(F.linear, (torch.randn_like(x), weight, bias))
    torch.testing.assert_close(
        lib(x, weight, bias), torch.full((rows, 19), 1.001), rtol=1e-5, atol=0
    )

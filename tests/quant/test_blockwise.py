"""Weights and inputs that are quantized in blocks: every kernel against plain arithmetic."""

from itertools import chain, product
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import torchferry
from tests.support import needs
from tests.support.needs import tool
from tests.support.source import STRICT, run
from torchferry import emulate
from torchferry.quant.blockwise import packing
from torchferry.targets import TARGETS

DEPTH, COLUMNS, WORDS = 203, 77, 501


def unpacked(columns, bits):
    """The weights that the packed bytes stand for, read as the layout is documented."""
    blocks, scales = packing.pack(np.asarray(columns).T[None, None], bits)
    own = blocks.view(np.uint8).astype(np.float64)
    levels = blocks[..., : 64 * bits].reshape(*blocks.shape[:2], bits, 16, 4)
    steps = own[:, :, None, 64 * bits : 64 * bits + 16, None]
    if bits == 4:
        zeros = own[:, :, None, -16:, None]
        levels = np.concatenate([levels & 15, levels >> 4 & 15], 2) - zeros / 16
    weights = (levels * steps).transpose(0, 3, 1, 2, 4).reshape(len(scales), -1) * scales[:, None]
    return torch.from_numpy(weights[: len(columns), : columns.shape[1]])


def rounded(x, bits):
    """The input as a product with weights of so many bits sees it."""
    blocks = F.pad(x.double(), (0, -x.shape[1] % 32)).unflatten(1, (-1, 32))
    reach = blocks.abs().amax(2, keepdim=True)
    if bits == 8:
        reach = reach.maximum((blocks[..., ::2] + blocks[..., 1::2]).abs().amax(2, keepdim=True))
    return ((blocks * 127 / reach).round() * reach / 127).flatten(1)[:, : x.shape[1]]


def linear(x, weight, bits):
    return F.linear(rounded(x, bits), unpacked(weight, bits))


def error(got, expected):
    return float((got - expected).norm() / expected.norm())


def extreme_rows():
    """Their products are the largest that a kernel can meet, in every mix of signs."""
    patterns = [[1, 1], [-1, -1], [1, -1], [-1, 1], [1, 0], [0, -1], [0, 0]]
    return torch.tensor([(pattern * DEPTH)[:DEPTH] for pattern in patterns]).float()


class Layers(nn.Module):
    """In int4 it has products of both widths, since the head is tied to the table."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(WORDS, DEPTH)
        self.table.weight.data[:7] = extreme_rows()
        self.plain = nn.Linear(DEPTH, COLUMNS, bias=False)
        self.plain.weight.data[:7] = extreme_rows()
        self.gate, self.down = nn.Linear(DEPTH, 300), nn.Linear(300, DEPTH)
        self.transposed = nn.Parameter(torch.randn(DEPTH - 3, 5))
        self.bias = nn.Parameter(torch.randn(5))
        self.angles = nn.Buffer(torch.randn(WORDS, 16))

    def forward(self, x, ids):
        return (
            self.plain(x),
            F.linear(x, self.table.weight),
            self.table(ids),
            self.angles[ids],
            torch.addmm(self.bias, x[:, 3:], self.transposed).clamp(-9, 9),
            self.down(F.silu(self.gate(x))) + x,
        )


def inputs_of(x):
    return x, torch.randint(WORDS, (len(x),))


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return Layers().requires_grad_(False)


@pytest.fixture(scope="module")
def lib(model):
    n = Dim("n", min=1, max=100)
    example = inputs_of(torch.randn(5, DEPTH))
    return torchferry.compile(model, example, None, "x", ({0: n}, {0: n}), quantize="int4")


@pytest.mark.parametrize("rows", [1, 2, 33, 100])
def test_layers_compute_with_the_packed_weights(model, lib, rows):
    x, ids = inputs_of(torch.randn(rows, DEPTH))
    got = lib(x, ids)
    plain, logits, looked_up, angles, clamped, block = got
    gate = F.silu(linear(x, model.gate.weight, 4) + model.gate.bias)
    expected = [
        (plain, linear(x, model.plain.weight, 4)),
        (logits, linear(x, model.table.weight, 8)),
        (clamped, (linear(x[:, 3:], model.transposed.T, 4) + model.bias).clamp(-9, 9)),
        (block - x, linear(gate, model.down.weight, 4) + model.down.bias),
    ]
    # A last bit can tip one of the input's levels.
    assert max(error(*pair) for pair in expected) < 1e-3
    table = unpacked(model.table.weight, 8).float()
    torch.testing.assert_close(looked_up, table[ids], rtol=1e-6, atol=0)
    assert torch.equal(angles, model.angles[ids])
    torch.testing.assert_close(lib.session(3)(x, ids), got, rtol=0, atol=0)
    alone = lib(x[-1:], ids[-1:])
    torch.testing.assert_close(alone, tuple(one[-1:] for one in got), rtol=0, atol=0)


def test_weights_take_the_bytes_of_their_layout(lib):
    table, layers, angles = 512 * 224 * 33 / 32, (400 * 224 + 208 * 320) * 18 / 32, WORDS * 64
    assert lib.signature["weights"]["bytes"] < 1.05 * (table + layers + angles)
    assert 0 < max(loss.error for loss in lib.losses) < 0.1


def test_extreme_values_do_not_saturate(model, lib):
    x = torch.cat([extreme_rows(), extreme_rows() * 1e25, extreme_rows() * 1e-25])
    for got, exact in zip(lib(*inputs_of(x))[:2], model(*inputs_of(x)), strict=False):
        # Two equal neighbours share the range: they are rounded from 63.5 to 64.
        most = x.abs().amax(1, keepdim=True) * DEPTH * (64 / 63.5 - 1) * 1.01
        assert ((got - exact)[:, :7].abs() <= most).all()


def test_a_huge_activation_coarsens_only_its_block(model, lib):
    x = torch.randn(4, DEPTH).index_fill(1, torch.arange(32), 0)
    x[:, 1] = 3000
    column = 4  # its weight for that activation is zero
    got = lib(*inputs_of(x))[1][:, column]
    assert error(got, x @ model.table.weight[column]) < 0.02


@pytest.mark.parametrize("bad", [torch.nan, -torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("place", [7, DEPTH - 1])
def test_a_number_that_is_not_finite_spoils_its_row_and_no_other(lib, bad, place):
    x = torch.randn(3, DEPTH)
    x[1, place] = bad
    plain, logits, _, _, clamped, block = lib(*inputs_of(x))
    for got in (plain, logits, clamped, block):
        assert got[1].isnan().all() and got[::2].isfinite().all()


@pytest.mark.parametrize(
    ("target", "cpu", "isa", "fuses"),
    [
        ("linux-x86_64", "Nehalem", "portable", False),
        ("linux-x86_64", "Haswell", "avx2", True),
        ("android-armv7", "cortex-a9", "neon", False),
        ("android-arm64", "cortex-a53", "neon", True),
        ("android-arm64", "neoverse-n1", "dotprod", True),
        ("android-arm64", "max", "i8mm", True),
    ],
)
def test_every_kernel_agrees(lib, target, cpu, isa, fuses):
    rows = torch.cat([extreme_rows(), torch.randn(28, DEPTH)])
    rows[9, 40], rows[10, 200] = torch.nan, -torch.inf
    inputs = [inputs_of(x) for x in (*rows[:11, None], rows[:2], rows[:7], rows)]
    calls = [emulate.Call("forward", [x.numpy(), ids.numpy()]) for x, ids in inputs]
    result = needs.runner_or_skip(TARGETS[target], cpu).run(lib.build(target), "x", calls)
    assert result.isa == isa
    is_same = fuses == (lib.session().isa != "portable")
    for own, outputs in zip(inputs, result.outputs, strict=True):
        # In the last output, a last bit of the activation could tip a level.
        for got, here in zip(outputs[:-1], lib(*own), strict=False):
            np.testing.assert_allclose(got, here, rtol=0, atol=0 if is_same else 1e-4)


SANITIZED = "-O0 -fsanitize=address,undefined -fno-sanitize-recover=all"


@pytest.mark.parametrize(
    ("compiler", "flags", "kernels"),
    [
        ("gcc", SANITIZED, ["here"]),
        ("gcc", SANITIZED, ["portable"]),
        ("gcc", "-O3", ["here"]),
        ("gcc", "-O3", ["avx2"]),
        ("clang-19", "-O3", ["here"]),
        ("aarch64-linux-gnu-gcc", "-O3 -static", ["neon"]),
        ("aarch64-linux-gnu-gcc", "-O3 -static", ["i8mm", "dotprod"]),
    ],
)
def test_kernels_from_other_compilers(lib, compiler, flags, kernels, tmp_path):
    runner = needs.sanitized("address,undefined") if flags == SANITIZED else ()
    if "aarch64" in compiler:
        runner = [tool("qemu-aarch64")]
    kernels = [lib.session().isa if name == "here" else name for name in kernels]
    for name, text in lib.sources.items():
        (tmp_path / name).write_text(text)
    units = [Path(__file__).with_name("blockwise_matmuls.c"), "blockwise.c"]
    units += [f"blockwise_{name}.c" for name in kernels]
    flags = f"{flags} {STRICT} -fwrapv -fno-strict-aliasing -DKERNELS=tf_blockwise_{kernels[0]}"
    run(tool(compiler), *flags.split(), "-I.", *units, "-lm", "-o", "app", cwd=tmp_path)
    shapes = [(1, 16, 1), (1, 70, 16 * 67 + 1), (2, 32, 16), (7, 97, 39), (35, 33, 200)]
    cases = [(threads, bits, *shape) for threads, bits, shape in product((1, 3), (4, 8), shapes)]
    counts = run(*runner, tmp_path / "app", *chain(*cases)).split()
    assert list(map(int, counts)) == [rows * columns for *_, rows, _, columns in cases]


def rounded_to_nearest(weights):
    """The usual way: the weight of largest magnitude in each block gets level -8."""
    blocks = weights.reshape(-1, 32)
    steps = blocks.gather(1, blocks.abs().argmax(1, keepdim=True)) / -8
    return ((blocks / steps).round().clamp(-8, 7) * steps).view_as(weights)


@pytest.mark.parametrize("scale", [1e-25, 1, 1e30])
def test_weights_lose_less_than_by_rounding_to_nearest(scale):
    weights = torch.randn(300, 512) * torch.rand(300, 1) * torch.rand(16).repeat_interleave(32)
    weights[5], weights[:, 64:96] = 0, 0
    baseline = error(rounded_to_nearest(weights).nan_to_num(), weights)
    for bits, most in ((4, 0.9 * baseline), (8, 0.006)):
        got = unpacked(weights * scale, bits) / scale
        assert error(got, weights) < most
        assert not got[weights == 0].any()


def test_half_weights_are_packed_as_they_are_and_infinite_ones_not_at_all():
    halves = torch.randn(40, 70).numpy().astype(ml_dtypes.bfloat16).T
    assert torch.equal(unpacked(halves, 4), unpacked(halves.astype(np.float32), 4))
    halves[69, 3] = np.inf
    assert packing.pack(halves.T[None, None], 4) is None


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.layer = nn.Embedding(3001, 64), nn.Linear(64, 64)

    def forward(self, ids):
        rows = self.table(ids)
        return rows, F.linear(F.gelu(self.layer(rows)), self.table.weight)


def test_a_tied_table_that_is_split_gives_the_rows_of_every_part():
    model, limit = Tied().requires_grad_(False), 2**17
    example = (torch.randint(3001, (1, 4)),)
    lib = torchferry.compile(model, example, quantize="int8-blocks", max_buffer_bytes=limit)
    assert limit < lib.signature["weights"]["bytes"] < 1.5 * 3001 * 64
    for ids in torch.tensor([[[0, 1359, 1360, 3000]], [[2719, 2720, 1361, 17]]]):
        for got, exact in zip(lib(ids), model(ids), strict=True):
            assert 0 < error(got, exact) < 0.02

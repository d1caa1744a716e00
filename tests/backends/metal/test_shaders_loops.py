"""Elementwise, copying, reducing and row shaders against eager, on the simulated GPU."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from tests.support.metal.shader_runs import assert_gpu_matches, compiled, on_gpu, spoiled
from tests.support.steps import steps_of
from torchferry.backends.gpu.shader import Declined
from torchferry.backends.metal.shaders import shaders_for
from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, Symbol, as_shape, axes_of
from torchferry.ir.nodes import Map
from torchferry.ir.scalar import load
from torchferry.ir.value import Value

pytestmark = pytest.mark.slow

UNARY = """
    abs neg sqrt rsqrt exp expm1 log log1p log2 log10 erf sin cos tan asin acos atan sinh cosh tanh
    asinh acosh atanh floor ceil trunc round sigmoid relu sign reciprocal
"""
BINARY = "add sub mul div maximum minimum fmax pow fmod remainder atan2 copysign"
EDGES = torch.tensor([0.0, -0.0, 1, -1, 0.5, -2.5, 3, torch.inf, -torch.inf, torch.nan])


def formulas(x, y):
    return {
        "unary": torch.stack([getattr(torch, name)(x) for name in UNARY.split()]),
        "binary": torch.stack([getattr(torch, name)(x, y) for name in BINARY.split()]),
        "others": torch.stack([F.gelu(y), F.gelu(x, approximate="tanh"), x.clamp(-1, 2)]),
    }


def test_each_function_is_right_for_each_number():
    """The bound is on every element, so that no large result can hide a small one's error."""
    lib = compiled(formulas, (torch.randn(9), torch.randn(9)), [{0: Dim("n", max=5000)}] * 2)
    sizes = torch.cat(
        [torch.logspace(-20, 1.9, 300), torch.linspace(0, 5, 301), torch.ones(1) * 50]
    )
    x = torch.cat([sizes, -sizes, EDGES.repeat_interleave(len(EDGES))])
    y = torch.cat([torch.randn(2 * len(sizes)), EDGES.repeat(len(EDGES))])
    ((unary, binary, others),), expected = on_gpu(lib, [(x, y)]), formulas(x, y)
    names, rows = (UNARY + BINARY).split(), torch.cat([expected["unary"], expected["binary"]])
    for name, got, wanted in zip(names, torch.cat([unary, binary]), rows, strict=True):
        torch.testing.assert_close(got, wanted, rtol=1e-5, atol=1e-37, equal_nan=True, msg=name)
    torch.testing.assert_close(others, lib(x, y)["others"], rtol=1e-5, atol=1e-6, equal_nan=True)


def integers_and_copies(x, whole, places):
    odd, small = whole.flip(1) | 1, whole.to(torch.int8)
    return {
        "wrapping": whole * whole - whole.int() * 77777 + (-whole).abs(),
        "division": torch.stack([whole // odd, whole % odd, whole.div(odd, rounding_mode="trunc")]),
        "bits": (whole << places[0]) ^ (whole >> places[1] * 9) & ~odd,
        "power": (whole % 5 - 2) ** (odd % 7),
        "narrow": (small * small + 3, whole.to(torch.uint8) // 3, whole.short().clamp(min=-9)),
        "flags": ((x > 0) ^ (whole < 0) | x.isnan(), torch.where(x.bool(), whole, -(2**63))),
        "casts": ((x.nan_to_num(0, 0, 0) * 1e3).long(), whole.float(), (x > 1).float()),
        "halves": (x.half(), (x * 1e-6).half().float(), (x * 1e5).half(), x.bfloat16().float()),
        "transposed": x.T + 1,
        "reshaped": x.unflatten(1, (3, 7)).mT.flatten(1)[:, 1::2] * 2,
        "joined": torch.cat([x[:, 3:], x.exp(), x[:, :1]], 1),
        "padded": F.pad(x[None], (2, 3, 1, 0), mode="reflect"),
        "rolled": x.roll(5, 1).tril(),
        "gathered": x[:, places],
        "scattered": x.index_add(1, places.abs(), x[:, :6]),
        "counted": torch.arange(x.shape[0]) * 2**33 // 7,
        "scanned": (x.cumsum(0), whole.cumsum(1), x.cumprod(1)),
    }


def test_integers_casts_and_copies():
    def inputs(rows):
        whole = torch.randint(-(2**62), 2**62, (rows, 21)) >> torch.randint(62, (rows, 21))
        return spoiled(torch.randn(rows, 21)), whole, torch.tensor([3, 20, -1, 3, 0, -20])

    rows = Dim("rows", min=2, max=90)
    lib = compiled(integers_and_copies, inputs(5), ({0: rows}, {0: rows}, None))
    assert_gpu_matches(lib, integers_and_copies, [inputs(2), inputs(37)])


def reductions(x):
    ties, image = x.mul(2).round(), x[None].permute(0, 3, 1, 2)
    along_each = {
        f"axis {axis}": (x.sum(axis), x.amax(axis), ties.argmax(axis), ties.argmin(axis))
        for axis in range(3)
    }
    return along_each | {
        "all": (x.mean(), x.min(), ties.argmax(), (x > 0).sum(), (x > 3).any(), (x < 9).all()),
        "two axes": (x.var((0, 2)), (x * 0.01 + 1).prod(1), (x > 0).int().argmax(2)),
        "pooled": (F.max_pool2d(image, 3, 2, 1), F.avg_pool2d(image, 2, 1, 1)),
        "softmax": (x.softmax(2), x[:, :, :7].softmax(2), x.log_softmax(2), x.softmax(1)),
        "masked": x.masked_fill(x < 2, -torch.inf).softmax(2),
        "layer norm": (F.layer_norm(x, [301], x[-1, 0], x[-1, 1]), F.layer_norm(x[..., :5], [5])),
    }


def test_reductions_with_and_without_simd_groups():
    rows = Dim("rows", min=4, max=70)
    lib = compiled(reductions, (torch.randn(4, 5, 301),), ({1: rows},))
    calls = [(torch.randn(4, 35, 301),), (spoiled(torch.randn(4, 4, 301)),)]
    assert_gpu_matches(lib, reductions, calls)
    assert_gpu_matches(lib, reductions, calls[1:], family=5)
    assert_gpu_matches(lib, reductions, calls[1:], family=0, simd_width=8)


def long_rows(x):
    return x.sum(), x[-65_000:].cumsum(0), x.softmax(0), F.layer_norm(x[:999] + 1e3, [999])


def test_long_sums_keep_their_digits():
    """Added one after another in float32, the sums would be off by up to 1%."""
    x = 0.1 + torch.randn(1_000_000) * (torch.arange(1_000_000) < 999)
    lib = compiled(long_rows, (torch.rand(1_000_000) * 9,))
    assert_gpu_matches(lib, lambda x: tuple(y.float() for y in long_rows(x.double())), [(x,)])


def beyond_shaders(x, places):
    return (
        (x.double() * 3).float() + 1,
        x.sort().values * 2,
        torch.erfc(x),
        x.cumsum(0),
        x.index_add(0, places, x),
        sum(x.roll(shift).softmax(0) for shift in range(30)),
    )


def test_what_is_left_to_the_cpu_comes_with_a_reason():
    def inputs(count):
        return torch.randn(count), torch.randint(count, (count,))

    lib = compiled(beyond_shaders, inputs(40), [{0: Dim("n", min=32, max=70_000)}] * 2)
    reasons = {
        "Metal has no float64",
        "this algorithm has no shader",
        "there is no shader for erfc",
        "a running total could be over 65,536 long, for one GPU thread",
        "its writes may hit one place, so they have to be made one after another",
        "it has more tensors than the 30 that a shader can take",
    }
    assert_gpu_matches(lib, beyond_shaders, [inputs(33)], declined=reasons)


def test_a_scatter_by_a_permutation_passes_the_self_test():
    def inverse(x):
        return x.unique(return_inverse=True)[1]

    lib = compiled(inverse, (torch.randint(9, (20,)),))
    assert "copy shader" in {step.offloaded for step in steps_of(lib)}
    calls = [(torch.randint(9, (20,)),)]
    reasons = {
        "this algorithm has no shader",
        "the CPU needs a size that comes from data, to dispatch what follows",
    }
    assert_gpu_matches(lib, inverse, calls, declined=reasons)


def test_32_bit_indices_are_used_only_within_their_bounds():
    n = Symbol("n", 1, 2**31)
    x, y = (Value(name, DType.int8, as_shape([Index.of(n)])) for name in "xy")
    for node in (
        Map(output=y, body=load(x, axes_of(y.shape))),
        Map(output=Value("first", DType.int8, ()), body=load(x, as_shape([0]))),
    ):
        with pytest.raises(Declined, match="two billion"):
            list(shaders_for(node, [n]))

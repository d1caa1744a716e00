"""Each test compiles a family of operators into one library; a failure names the entry."""

import math
import platform

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchferry
from tests.support.oracle import assert_runs_like, compile_and_compare, randomise_norms

UNARY = """
    abs neg sqrt rsqrt exp exp2 expm1 log log1p log2 log10 erf erfc sin cos tan asin acos atan
    sinh cosh tanh asinh acosh atanh floor ceil trunc round sign sigmoid reciprocal relu isnan
    isinf isfinite square
"""
ACTIVATIONS = """
    gelu silu mish elu selu celu hardswish hardsigmoid hardtanh relu6 leaky_relu softplus softsign
    logsigmoid
"""


def test_unary_functions():
    def model(x):
        return {name: getattr(torch, name)(x) for name in UNARY.split()}

    lib = compile_and_compare(model, lambda: (torch.randn(5, 37) * 2,))
    special = torch.tensor([0.0, -0.0, 0.5, 1.5, 2.5, -1, 1, math.inf, -math.inf, math.nan, 1e-40])
    assert_runs_like(lib, model, special.repeat(17)[:185].view(5, 37))


def test_activations_from_minus_to_plus_100_and_at_infinity():
    def model(x):
        results = {name: getattr(F, name)(x) for name in ACTIVATIONS.split()}
        return results | {"gelu_tanh": F.gelu(x, approximate="tanh"), "softmax": x.softmax(-1)}

    lib = torchferry.compile(model, (torch.randn(40, 50),))
    assert_runs_like(lib, model, torch.linspace(-100, 100, 2000).view(40, 50))
    assert_runs_like(lib, model, torch.linspace(-4, 4, 2000).view(40, 50))
    x = torch.randn(40, 50)
    x[0, 3], x[1, 49], x[2, 0], x[3] = math.inf, -math.inf, math.nan, -math.inf
    # oneDNN's GELU gives NaN at +infinity; PyTorch's own kernel, on every other CPU, does not.
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        assert_runs_like(lib, model, x)


@pytest.mark.parametrize("portable", [False, True])
def test_vector_maths_is_accurate_element_by_element(portable):
    def model(x, positive):
        return x.exp(), x.tanh(), x.erf(), x.expm1(), positive.log(), positive.log1p()

    tiny = torch.logspace(-30, 0, 20_000)
    x = torch.cat([torch.linspace(-87, 88, 60_000), torch.linspace(-5, 5, 60_000), tiny, -tiny])
    positive = torch.cat([torch.logspace(-44, 38, 80_000), torch.linspace(0.5, 2, 80_000)])
    lib = torchferry.compile(model, (torch.randn_like(x), torch.rand_like(x)))
    results = lib.session(portable=portable)(x, positive)
    for ours, exact in zip(results, model(x.double(), positive.double()), strict=True):
        torch.testing.assert_close(ours.double(), exact, rtol=6e-7, atol=0)


def test_vector_maths_on_doubles_is_within_two_last_places():
    def model(x):
        return x.exp(), x.log(), x.log1p()

    sizes = torch.logspace(-323, 308, 50_000, dtype=torch.float64)
    spans = (torch.linspace(-end, end, 50_001, dtype=torch.float64) for end in (2, 750))
    edges = torch.tensor([0, -0.0, -1, math.inf, -math.inf, math.nan])
    x = torch.cat([sizes, -sizes, *spans, edges])
    lib = torchferry.compile(model, (torch.rand_like(x),))
    for portable in (False, True):
        for ours, exact in zip(lib.session(portable=portable)(x), model(x), strict=True):
            torch.testing.assert_close(ours, exact, rtol=4.5e-16, atol=5e-324, equal_nan=True)
            assert torch.equal(ours[x == 0].signbit(), exact[x == 0].signbit())


def test_binary_operators_keep_their_optional_arguments():
    def model(x, y):
        return {
            "add": torch.add(x, y, alpha=10),
            "sub": torch.sub(x, y, alpha=-3),
            "rsub": 2 - x,
            "div": (x / y, x / 3, 3 / x),
            "rounded": [torch.div(x, y, rounding_mode=mode) for mode in ("floor", "trunc")],
            "rest": (x % y, torch.fmod(x, y), x % -0.7),
            "pow": (x.abs() ** y, 2**x, x**2, x**3, x.abs() ** 0.5, x**-2, x.abs() ** 1.7),
            "extremes": (torch.maximum(x, y), torch.minimum(x, y), torch.fmax(x.log(), y)),
            "clamp": (x.clamp(-0.5, 0.7), x.clamp(min=y), x.clamp(1, -1), x.log().clamp(max=0)),
            "compare": (x < y, x <= 0.5, x > y, x >= y, x == x, x != y),
            "logic": ((x > 0) & (y > 0), (x > 0) | ~(y > 0), torch.logical_xor(x, y > 0)),
            "where": (torch.where(x > 0, x, y), x.masked_fill(y > 0, -math.inf)),
            "misc": (torch.atan2(x, y), torch.copysign(x, y), torch.lerp(x, y, 0.3)),
            "elu": F.elu(x, alpha=0.3),
            "leaky": F.leaky_relu(x, 0.3),
        }

    compile_and_compare(model, lambda: (torch.randn(3, 1, 19), torch.randn(4, 19)))


def test_integers_and_type_promotion():
    def model(big, small, byte, real):
        divisor = torch.where(small == 0, 7, small)
        return {
            "wide": (big + 1, big * 3, -big, big.abs(), big.sum(), big.max()),
            "wrapping": (byte + 200, byte * byte, -byte, ~byte, small * 100, small.abs()),
            "division": (big // divisor, big % divisor, big.fmod(divisor), small / 2),
            "truncating": torch.div(big, divisor, rounding_mode="trunc"),
            "mixed": (small + byte, byte + real, small * 0.5, real.double() + small, big > real),
            "scalar": (small < 0.5, byte == 3.0, small + torch.tensor(5), small**2),
            "casts": ((real * 9).long(), (real * 9).int(), real.bool(), big.float(), big.short()),
            "bits": (big & 0xFF, big | small, big ^ 5),
            "bool": ((small > 0) + (byte > 99), (small > 0) * 2, (small > 0).sum(), small.all()),
        }

    def make_args():
        return (
            torch.randint(-(2**45), 2**45, (50,)),
            torch.randint(-128, 128, (50,), dtype=torch.int8),
            torch.randint(0, 256, (50,), dtype=torch.uint8),
            torch.randn(50),
        )

    compile_and_compare(model, make_args)


def test_views():
    def model(x):
        written = x.clone()
        written[:, 1:5:2] += 1
        written[0, :, -1] = 7
        return {
            "reshapes": (x.reshape(6, -1).t().reshape(5, -1), x.permute(2, 0, 1).reshape(12, 10)),
            "slices": (x[1:, ::2, -3:], x[:, 4:2], x[-1, :, 2], x[..., None, 1:99]),
            "split": (*x.chunk(2, 1), *x.split([1, 4], -1), *x.unbind(0)),
            "joined": (torch.cat([x, x[:, :2] * 2], 1), torch.stack([x, -x], -1)),
            "repeats": (x.repeat(2, 1, 2, 3), x[:1].expand(3, -1, -1), x.repeat_interleave(2, 1)),
            "moved": (
                x.flip(0, 2),
                x.roll(2, 1),
                x.tril(1),
                x.diagonal(1, 1, 2),
                x.unfold(1, 3, 2),
            ),
            "padded": (F.pad(x, (1, 2, 0, 3), value=5), F.pad(x, (-1, 2, 1, -2))),
            "mirrored": (F.pad(x, (2, 1), "reflect"), F.pad(x, (2, 1), "replicate")),
            "shuffled": F.pixel_shuffle(x, 2),
            "written": written,
            "same": (x, x),
        }

    compile_and_compare(model, lambda: (torch.randn(4, 6, 5),))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_reductions(dtype):
    def model(x):
        results = {"all": (x.sum(), x.mean(), x.max(), x.argmin(), x.std(), x.norm())}
        for dim in (0, 1, 2):
            results[f"dim{dim}"] = (
                (x.sum(dim), x.mean(dim, keepdim=True), x.amin(dim), *x.max(dim), x.argmax(dim)),
                (x.var(dim), x.var(dim, correction=0), x.cumsum(dim), (x > 2).any(dim)),
                (x.softmax(dim), x.log_softmax(dim), x.logsumexp(dim), F.normalize(x, dim=dim)),
            )
        results["several"] = (x.sum((0, 2)), x.transpose(0, 2).amax((0, 1)), x.prod(0))
        results["norms"] = [torch.linalg.vector_norm(x, p, 1) for p in (0, 1, 3, math.inf)]
        return results

    lib = compile_and_compare(model, lambda: (torch.randn(3, 70, 131, dtype=dtype),))
    with_ties_and_nan = torch.randn(3, 70, 131, dtype=dtype).round()
    with_ties_and_nan[1, 5, 7] = with_ties_and_nan[1, 9, 7] = math.nan
    assert_runs_like(lib, model, with_ties_and_nan)


def test_long_sums_and_rows_far_from_zero_keep_their_digits():
    def model(x):
        return x.sum(), x.var(), F.layer_norm(x, x.shape), x.softmax(0)

    compile_and_compare(model, lambda: (torch.rand(2_000_003) + 30,))


def test_indexing():
    def model(x, rows, columns):
        spread = columns.expand(4, 6, 3)
        put = x.clone()
        put[rows] = 2.0
        put[x > 1] = -1.0
        return {
            "index": (x[rows], x[:, :, columns], x[rows[:, None], :, columns], x[-1 - rows]),
            "neighbours": x[:, rows[:, None], columns],
            "select": (x.index_select(0, rows), F.embedding(columns, x[0]), x.gather(2, spread)),
            "scatter": (x.scatter(2, spread, 9.0), x.scatter_add(2, spread, x)),
            "put": (
                put,
                x.index_put((rows,), x[:2], accumulate=True),
                x.index_copy(0, rows, x[2:]),
            ),
            "made": (torch.arange(2, 9, 3) + columns, F.one_hot(columns, 5), torch.ones_like(x)),
        }

    compile_and_compare(
        model, lambda: (torch.randn(4, 6, 5), torch.randperm(4)[:2], torch.randint(0, 5, (3,)))
    )


def test_writes_to_places_that_repeat():
    def model(frames):
        overlapping = torch.arange(8191).unfold(0, 4096, 8)
        one_place = torch.zeros(frames.numel(), dtype=torch.long)
        return (
            torch.zeros(8191).index_put((overlapping,), frames, accumulate=True),
            torch.zeros(1).index_add(0, one_place, (frames > 3).flatten().float()),
        )

    compile_and_compare(model, lambda: (torch.randn(512, 4096),))


def test_pooling_and_resizing():
    def model(x):
        return {
            "max": (
                F.max_pool2d(x, 3, 2, 1),
                F.max_pool2d(x, (2, 3), 2, (0, 1), 2, ceil_mode=True),
            ),
            "places": F.max_pool2d(x.round(), 3, 2, 1, return_indices=True),
            "average": (
                F.avg_pool2d(x, 3, 2, 1),
                F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
                F.avg_pool2d(x, 4, 3, 1, ceil_mode=True),
                F.avg_pool2d(x, 2, divisor_override=3),
            ),
            "adaptive": [F.adaptive_avg_pool2d(x, size) for size in (1, (3, 4), (5, 20))],
            "other ranks": (F.max_pool1d(x[0], 2), F.avg_pool3d(x, 2), F.max_pool3d(x, 2)),
            "nearest": [F.interpolate(x, scale_factor=factor) for factor in (2, 3, 1.7, 0.5)],
            "sized": F.interpolate(x, (7, 29)),
            "bilinear": [
                F.interpolate(x, mode="bilinear", align_corners=aligns, **size)
                for aligns in (False, True)
                for size in ({"size": (17, 6)}, {"scale_factor": 1.5}, {"size": (1, 13)})
            ],
        }

    compile_and_compare(model, lambda: (torch.randn(2, 3, 10, 13),))


def test_a_channels_last_model():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model.to(memory_format=torch.channels_last)
    compile_and_compare(model, lambda: (torch.randn(2, 3, 8, 8),))


class Norms(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(
            [
                nn.BatchNorm2d(6),
                nn.BatchNorm2d(6, affine=False, eps=0.3),
                nn.LayerNorm(19),
                nn.LayerNorm((5, 19), bias=False, eps=0.1),
                nn.LayerNorm(19, elementwise_affine=False),
                nn.GroupNorm(3, 6),
                nn.InstanceNorm2d(6, affine=True),
                nn.RMSNorm(19),
            ]
        )

    def forward(self, x):
        return [layer(x) for layer in self.layers]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_norms(dtype):
    model = randomise_norms(Norms()).to(dtype)
    compile_and_compare(model, lambda: (torch.randn(2, 6, 5, 19, dtype=dtype) + 3,))


def test_constants_that_are_views_keep_their_meaning():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            storage = torch.randn(40)
            self.register_buffer("transposed", storage[:12].view(4, 3).t())
            self.register_buffer("offset", storage[20:32].view(3, 4), persistent=False)
            self.repeated = storage[36:].expand(3, 4)

        def forward(self, x):
            return x * self.transposed + self.offset, x - self.repeated, x @ self.transposed.t()

    compile_and_compare(Model(), lambda: (torch.randn(3, 4),))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="eager's answer differs by processor")
def test_floats_out_of_range_convert_as_in_eager_on_x86():
    def model(x):
        types = torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64
        return [real.to(dtype) for real in (x, x.double()) for dtype in types]

    sizes = torch.tensor([torch.nan, torch.inf, 1.5, 300, 7e4, 2**31, 3e9, 2**33 + 2048, 1e19])
    lib = torchferry.compile(model, (torch.rand(18),))
    assert_runs_like(lib, model, torch.cat([sizes, -sizes]))


def test_integers_keep_their_width():
    def model(ids, small):
        return ids + 1, ids.cumsum(0), small.lcm(small.flip(0))

    ids, small = torch.tensor([2**31 + 5, -(2**53) - 1, 2**62]), torch.tensor([11, 0, -16]).char()
    lib = torchferry.compile(model, (torch.arange(3), torch.arange(3).char()))
    assert_runs_like(lib, model, ids, small)


def test_deviations_whose_squares_leave_the_range():
    def model(x):
        return x.std(), x.std(1, unbiased=False), torch.std_mean(x, 0, keepdim=True)

    lib = torchferry.compile(model, (torch.randn(3, 70),))
    for scale in (1e-25, 1, 1e25):
        assert_runs_like(lib, model, torch.randn(3, 70) * scale)


def test_float32_columns_add_up_at_any_length():
    def by_columns(x, y):
        return (x * y[:, None]).sum(0)

    rows = {0: torch.export.Dim("rows", min=0, max=100_000)}
    lib = torchferry.compile(
        by_columns, (torch.rand(9, 21), torch.rand(9)), None, "m", (rows, rows)
    )
    for count in (0, 1, 31, 32, 33, 100_000):
        x, y = torch.rand(count, 21), torch.rand(count)
        exact = by_columns(x.double(), y.double())
        torch.testing.assert_close(lib(x, y).double(), exact, rtol=4e-7, atol=0)


def test_weights_that_a_batch_shares():
    weights = torch.randn(20, 40)

    def shared(x):
        return torch.bmm(x, weights.expand(3, -1, -1))

    lib = torchferry.compile(shared, (torch.randn(3, 5, 20),))
    x = torch.randn(3, 5, 20)
    torch.testing.assert_close(lib(x), shared(x))

"""Matmul, convolution and attention at sizes and layouts that PyTorch's samples do not reach.

Elements are small whole numbers where they can be, so that any order of summing is exact.
"""

import random

import numpy as np
import pytest
import torch

from tests.support.eager import assert_same, assert_same_error, on_ours, seeded

DTYPES = ("float32", "float64")
SEEDS = [range(16), pytest.param(range(16, 60), marks=pytest.mark.slow)]


def whole(rng, shape, dtype, layout=None):
    layout = layout or rng.choice(["dense", "dense", "permuted", "stepped", "expanded"])
    order = rng.sample(range(len(shape)), len(shape))
    if layout == "channels_last":
        order = [0, *range(2, len(shape)), 1]
    elif layout != "permuted":
        order.sort()
    step = rng.choice([2, 3]) if layout == "stepped" else 1
    stored = [shape[axis] for axis in order]
    stored[-1] *= step
    if layout == "expanded":
        stored[rng.randrange(len(shape))] = 1
    values = np.random.default_rng(rng.getrandbits(32)).integers(-2, 3, stored)
    if dtype.startswith("complex"):
        values = values + 1j * values[::-1]
    tensor = torch.from_numpy(values.astype(dtype))[..., ::step]
    tensor = tensor.permute(*np.argsort(order).tolist()).expand(shape)
    return tensor if dtype == "int64" else tensor.requires_grad_()


def with_gradients(rng, dtype, result, inputs):
    if not result.requires_grad:
        return [result]
    grad = whole(rng, result.shape, dtype).detach() if result.ndim else None
    return [result, *(each.contiguous() for each in torch.autograd.grad(result, inputs, grad))]


def on_threads(count, function, *args):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        return function(*args)
    finally:
        torch.set_num_threads(before)


def random_matmul(seed, dtype):
    rng = random.Random(seed)
    rows, depth, columns = (rng.choice([1, 3, 4, 7, 20, 37, 64, 100, 288, 530]) for _ in range(3))
    batches = [((), ()), ((), ()), ((2,), ()), ((), (3,)), ((3,), (3,)), ((2, 1), (2,))]
    first, second = rng.choice(batches if rows * depth * columns < 10**6 else batches[:1])
    left = whole(rng, (*first, rows, depth), dtype)
    if not second and rng.random() < 0.5:
        inputs = left, whole(rng, (columns, depth), dtype), whole(rng, (columns,), dtype)
        return with_gradients(rng, dtype, torch.nn.functional.linear(*inputs), inputs)
    right = whole(rng, (*second, depth, columns), dtype)
    return with_gradients(rng, dtype, left @ right, (left, right))


def random_convolution(seed, dtype, is_depthwise):
    rng = random.Random(seed)
    rank, transposed = rng.choice([1, 2, 2, 2, 3]), rng.random() < 0.3
    groups = rng.choice([4, 8, 11, 19] if is_depthwise else [1, 1, 2])
    counts = [1] if is_depthwise else [1, 3, 18, 70] if rank < 3 else [1, 3, 18]
    inputs, outputs = rng.choice(counts), rng.choice(counts)
    kernel, stride, dilation, padding = (
        [rng.choice(choices) for _ in range(rank)]
        for choices in ([1, 2, 3, 3, 5], [1, 1, 2, 2, 3], [1, 1, 1, 2], [0, 0, 1, 2])
    )
    longest = {1: 700, 2: 45 if is_depthwise else 16, 3: 3}[rank]
    sides = [
        step * (taps - 1) + 1 + 2 * cut * transposed + rng.randrange(longest)
        for taps, step, cut in zip(kernel, dilation, padding, strict=True)
    ]
    extra = [rng.randrange(step) * transposed for step in stride]
    layout = rng.choice(["dense", "channels_last", None])
    input = whole(rng, (rng.choice([1, 3]), groups * inputs, *sides), dtype, layout)
    channels = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    weight = whole(rng, (*channels, *kernel), dtype)
    bias = whole(rng, (groups * outputs,), dtype)
    options = {"dilation": dilation, "groups": groups} | (
        {"output_padding": extra} if transposed else {}
    )
    convolve = getattr(torch, f"conv{'_transpose' * transposed}{rank}d")
    if not hasattr(torch, "_kernels"):  # PyTorch misreads some weights that are strided oddly
        input, weight, bias = (each.contiguous() for each in (input, weight, bias))
    result = convolve(input, weight, bias, stride, padding, **options).contiguous()
    return with_gradients(rng, dtype, result, (input, weight, bias))


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_matmuls_cross_every_block_in_every_layout(dtype, seeds):
    for seed in seeds:
        assert_same(on_threads, 1 + seed % 3, random_matmul, seed, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("is_depthwise", [False, True])
@pytest.mark.parametrize("seeds", SEEDS)
def test_convolutions_of_any_geometry(dtype, is_depthwise, seeds):
    for seed in seeds:
        assert_same(on_threads, 1 + seed % 3, random_convolution, seed, dtype, is_depthwise)


def test_complex_convolutions_have_conjugate_gradients():
    for seed in range(6):
        assert_same(random_convolution, seed, "complex128", True)


def test_integer_convolutions_stay_exact():
    def convolve():
        input, weight = torch.arange(60).view(1, 3, 4, 5) + 2**40, torch.arange(36).view(3, 3, 2, 2)
        return torch.conv2d(input, weight, padding=1), torch.conv_transpose2d(input, weight)

    assert_same(convolve)


@pytest.mark.parametrize("function", ["conv2d", "conv_transpose2d"])
@pytest.mark.parametrize("groups", [1, 8])
def test_a_convolution_keeps_channels_last(function, groups):
    def strides():
        input = seeded(2, 8, 5, 6).contiguous(memory_format=torch.channels_last)
        return getattr(torch, function)(input, seeded(8, 8 // groups, 3, 3), groups=groups).stride()

    assert_same(strides)


def test_a_weight_that_changes_behind_autograd_is_read_again():
    def twice():
        input, weight = torch.ones(40, 64), torch.ones(48, 64)
        first = torch.nn.functional.linear(input, weight)
        weight.numpy()[:] = 2
        return first, torch.nn.functional.linear(input, weight)

    assert_same(twice)


def test_an_infinity_reaches_only_the_results_that_depend_on_it():
    def spread(groups):
        input = torch.ones(1, 8, 9, 9)
        input[0, 0, 0, 8] = torch.inf
        return torch.conv2d(input, torch.ones(8, 8 // groups, 3, 3), padding=1, groups=groups)

    assert_same(spread, 1)
    assert_same(spread, 8)


def random_attention(seed, dtype):
    rng = random.Random(seed)
    queries, keys = rng.choice([1, 5, 50, 101]), rng.choice([1, 9, 70, 530])
    depth = rng.choice([3, 16, 40])
    group, value_depth = rng.choice([1, 1, 3]), rng.choice([depth, depth, 21])
    batch = rng.choice([(), (2,), (2,), (2, 1)])
    inputs = [
        seeded(*batch, positions, heads, features, seed=at, dtype=dtype, requires_grad=True)
        for at, (positions, heads, features) in enumerate(
            [(queries, 2 * group, depth), (keys, 2, depth), (keys, 2, value_depth)]
        )
    ]
    options = rng.choice(
        [
            {"scale": 0.2},
            {"is_causal": True},
            {"attn_mask": seeded(queries, keys) > 0},
            {"attn_mask": seeded(queries, 1) > 0},
            {"attn_mask": seeded(*batch, 1, 1, keys, dtype=dtype)},
        ]
    )
    result = torch.nn.functional.scaled_dot_product_attention(
        *(each.transpose(-2, -3) for each in inputs), enable_gqa=group > 1, **options
    )
    return with_gradients(rng, dtype, result.contiguous(), inputs)


@pytest.mark.parametrize(("dtype", "atol"), [("float32", 1e-4), ("float64", 0.0)])
@pytest.mark.parametrize("seeds", SEEDS)
def test_attention_crosses_its_blocks(dtype, atol, seeds):
    for seed in seeds:
        assert_same(on_threads, 1 + seed % 3, random_attention, seed, dtype, atol=atol)


def test_attention_keeps_the_order_of_its_query():
    def strides():
        heads = seeded(2, 9, 3, 8).transpose(1, 2)
        return torch.nn.functional.scaled_dot_product_attention(heads, heads, heads).stride()

    assert_same(strides)


def test_fused_attention_has_second_derivatives():
    def second():
        query = seeded(2, 4, 6, 5, dtype="float64", requires_grad=True)
        key = seeded(2, 2, 7, 5, dtype="float64", requires_grad=True)
        # Values of another width keep PyTorch from its flash kernel, which has none.
        value = seeded(2, 2, 7, 3, dtype="float64", requires_grad=True)
        result = torch.nn.functional.scaled_dot_product_attention(
            query, key, value, is_causal=True, enable_gqa=True
        )
        first = torch.autograd.grad(result.sin().sum(), (query, key, value), create_graph=True)
        total = sum(each.square().sum() for each in first)
        return [each.contiguous() for each in torch.autograd.grad(total, (query, key, value))]

    assert_same(second)


def test_attention_never_holds_all_the_scores():
    def peak():
        import tracemalloc

        heads = seeded(1, 1, 2000, 8, requires_grad=True)
        tracemalloc.start()
        attend = torch.nn.functional.scaled_dot_product_attention
        attend(heads, heads, heads, is_causal=True).sum().backward()
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert on_ours(peak) < 2000 * 2000


@pytest.mark.parametrize(
    "call",
    [
        lambda: torch.ones(2, 90, 90) @ torch.ones(3, 90, 90),
        lambda: torch.ones(90, 91) @ torch.ones(90, 90),
        lambda: torch.nn.functional.linear(torch.ones(90, 90), torch.ones(90, 90), torch.ones(89)),
        lambda: torch.conv2d(
            torch.ones(1, 8, 4, 4), torch.ones(8, 1, 3, 3), torch.ones(7), 1, 0, 1, 8
        ),
        lambda: torch.conv2d(torch.ones(1, 8, 4, 4), torch.ones(8, 8, 3, 3), dilation=2),
        lambda: torch.conv_transpose2d(torch.ones(1, 2, 2, 2), torch.ones(2, 2, 1, 1), padding=2),
        lambda: torch.nn.functional.scaled_dot_product_attention(
            *[torch.ones(1, 2, 8, 4)] * 3, torch.ones(8, 7)
        ),
    ],
)
def test_sizes_that_do_not_fit_are_refused(call):
    assert_same_error(call)

"""What op_db misses of activations, norms and pools: layouts, long rows, threads and state."""

import math

import pytest
import torch

from tests.support.eager import assert_same, assert_same_error, on_ours, raised_on_ours, seeded

LAYOUTS = {
    "contiguous": lambda x: x,
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "sliced": lambda x: x[:, :, ::2, 1:],
}
IMAGE_LAYERS = {
    "batch norm": lambda nn: nn.BatchNorm2d(70),
    "frozen batch norm": lambda nn: nn.BatchNorm2d(70).eval(),
    "instance norm": lambda nn: nn.InstanceNorm2d(70, affine=True, track_running_stats=True),
    "group norm": lambda nn: nn.GroupNorm(7, 70),
    "max pool": lambda nn: nn.MaxPool2d(3, 2, 1, ceil_mode=True),
    "average pool": lambda nn: nn.AvgPool2d((2, 18), 1, 1, count_include_pad=False),
    "adaptive max pool": lambda nn: nn.AdaptiveMaxPool2d((3, 4)),
    "global pool": lambda nn: nn.AdaptiveAvgPool2d(1),
    "softmax": lambda nn: nn.Softmax(1),
    "log softmax": lambda nn: nn.LogSoftmax(1),
    "hardswish": lambda nn: nn.Hardswish(),
}


def _trained(make, x):
    """The output, the gradients and the state after one pass on two threads."""
    layer, threads = make(torch.nn).to(x.dtype), torch.get_num_threads()
    for seed, parameter in enumerate(layer.parameters()):
        parameter.data = seeded(*parameter.shape, seed=seed).to(x.dtype)
    torch.set_num_threads(2)
    try:
        y = layer(x.requires_grad_())
        y.backward(seeded(*y.shape).to(y.dtype))
    finally:
        torch.set_num_threads(threads)
    grads = [each.grad.contiguous() for each in (x, *layer.parameters())]
    return y, grads, list(layer.buffers())


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("layer", IMAGE_LAYERS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_layers_of_images(layer, layout, dtype):
    make, arrange = IMAGE_LAYERS[layer], LAYOUTS[layout]
    # A parameter's gradient adds up 600 terms, in another order than PyTorch's.
    atol = 1e-4 if dtype == "float32" and "norm" in layer else 0
    assert_same(lambda: _trained(make, arrange(seeded(3, 70, 9, 23, dtype=dtype))), atol=atol)


@pytest.mark.parametrize(
    "make",
    [
        lambda nn: nn.LayerNorm(2100),
        lambda nn: nn.RMSNorm(2100),
        lambda nn: nn.BatchNorm1d(2100),
        lambda nn: nn.GroupNorm(3, 2100),
        lambda nn: nn.Softmax(-1),
        lambda nn: nn.LogSoftmax(-1),
    ],
)
def test_long_rows(make):
    assert_same(lambda: _trained(make, seeded(20, 2100, dtype="float64")))


def test_norms_keep_their_digits_far_from_zero():
    def errors():
        functional, x = torch.nn.functional, seeded(8, 3, 3000) + 1e4
        norms = (
            lambda x: functional.layer_norm(x, [3000]),
            lambda x: functional.batch_norm(x, None, None, training=True),
        )
        return [(norm(x) - norm(x.double())).abs().max().item() for norm in norms]

    assert max(on_ours(errors)) < 1e-3  # the spacing of floats there


def test_half_input_with_float_statistics():
    def normalized():
        layer = torch.nn.BatchNorm1d(3)
        return layer(seeded(8, 3).half()), layer.running_var

    assert_same(normalized)


@pytest.mark.parametrize("name", ["relu", "relu6", "leaky_relu", "silu", "hardswish", "elu"])
def test_activations_in_place_on_views(name):
    def activated():
        x = seeded(4, 6, requires_grad=True)
        y = x * 3
        getattr(torch.nn.functional, name)(y[1:, ::2].t(), inplace=True)
        (first,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        return y, first.contiguous(), torch.autograd.grad(first.sum(), x)[0].contiguous()

    assert_same(activated)


@pytest.mark.parametrize("layout", ["contiguous", "channels last"])
def test_max_pool_breaks_ties_as_pytorch_does(layout):
    arrange = LAYOUTS[layout]

    def pooled():
        x = seeded(2, 3, 12, 19).round()
        x[x == 2], x[x <= -1] = math.nan, -math.inf
        return torch.nn.functional.max_pool2d(arrange(x), 3, 2, 1, (1, 2), return_indices=True)

    assert_same(pooled)


def test_max_pool_is_exact_for_long_integers():
    assert_same(lambda: torch.max_pool2d((seeded(2, 5, 5) * 9).long() + 2**60, 2))


def test_a_window_of_padding_alone_has_no_gradient():
    def gradient():
        x = torch.ones(1, 1, 2, 2, requires_grad=True)
        torch.max_pool2d(x, 2, 1, 1, 3).sum().backward()
        return x.grad

    assert not on_ours(gradient).any()


@pytest.mark.parametrize(
    "call",
    [
        lambda f, x: f.batch_norm(x, torch.ones(2), torch.ones(2)),
        lambda f, x: f.batch_norm(x, None, None),
        lambda f, x: f.batch_norm(x, torch.ones(3), None, training=True),
        lambda f, x: f.layer_norm(x, [4], torch.ones(4).double()),
        lambda f, x: f.group_norm(x, 3, torch.ones(2)),
        lambda f, x: f.max_pool2d(x, 5),
        lambda f, x: f.avg_pool2d(x, 2, 0),
        lambda f, x: f.max_unpool2d(x, torch.full(x.shape, 64), 2),
    ],
)
def test_bad_arguments(call):
    assert_same_error(lambda: call(torch.nn.functional, seeded(2, 3, 4, 4)))


def test_fractional_samples_out_of_range_are_refused():
    def pooled():
        samples = torch.full((1, 1, 2), math.nan)
        return torch._C._nn.fractional_max_pool2d(torch.ones(1, 1, 9, 9), 2, 3, samples)

    assert "out of bounds" in raised_on_ours(pooled).trace


@pytest.mark.parametrize("shape", [(5, 3), (2, 3, 19)])
@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_of_an_infinite_input(shape, training):
    def results():
        x, mean = seeded(*shape), torch.zeros(3)
        x[1, 1] = math.inf
        y = torch.nn.functional.batch_norm(
            x.requires_grad_(), mean, torch.ones(3), training=training
        )
        return mean, torch.autograd.grad(y, x, seeded(*shape, seed=1))

    assert_same(results)

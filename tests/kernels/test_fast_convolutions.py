"""Winograd's convolution, sliding depthwise tiles and chains, at sizes around their edges."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import torchferry
from tests.support.ir import compiled_graphs, kernels_of, nodes_of
from tests.support.needs import runner_or_skip
from tests.support.oracle import (
    Each,
    assert_right_on_other_processors,
    assert_runs_like,
    compile_and_compare,
    randomise_norms,
)
from torchferry import emulate
from torchferry.ir.nodes import Chain, Matmul
from torchferry.targets import TARGETS


def channels_last(image):
    return image.permute(0, 2, 3, 1)


def test_winograd_convolutions():
    cases = [
        (nn.Conv2d(16, 16, 3, padding=1), (1, 16, 12, 8)),
        (nn.Conv2d(48, 80, 3, bias=False), (2, 48, 13, 20)),
        (nn.Conv2d(32, 48, 3, padding=(2, 0)), (3, 32, 5, 33)),
        (nn.Conv2d(16, 32, 3, padding=5), (1, 16, 31, 30)),
        (nn.Conv2d(400, 16, 3, padding=1), (1, 400, 17, 18)),
        (nn.Conv2d(16, 16, 3, padding=1), (1, 16, 1, 2)),
    ]
    layers, shapes = zip(*cases, strict=True)
    with compiled_graphs() as graphs:
        lib = compile_and_compare(Each(layers), lambda: tuple(map(torch.randn, shapes)))
    assert kernels_of(*graphs) == {"Winograd convolution": 6}
    assert_right_on_other_processors(lib)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 64, 1)
        self.first, self.second = (nn.Conv2d(32, 32, 3, padding=1) for _ in range(2))
        self.norm = nn.BatchNorm2d(32)

    def forward(self, x):
        left, right = self.stem(x).chunk(2, 1)
        y = F.silu(self.norm(self.first(right))) * left
        return channels_last(F.relu6(self.second(y) + y))


@pytest.fixture(scope="module")
def residual():
    model = randomise_norms(Residual())
    sizes = {0: Dim("n", min=1, max=3), 2: Dim("h", min=2, max=40), 3: Dim("w", min=2, max=40)}
    with compiled_graphs() as graphs:
        lib = torchferry.compile(model, (torch.randn(2, 3, 12, 13),), dynamic_shapes=[sizes])
    _, first, second = nodes_of(*graphs, Matmul)
    assert first.kernel.function == second.kernel.function == "winograd"
    assert first.epilogue.finish is not None
    assert (bool(second.epilogue.residual), second.epilogue.high) == (True, 6)
    return model, lib


@pytest.mark.parametrize("shape", [(2, 3, 2, 2), (1, 3, 16, 9), (3, 3, 40, 40), (2, 3, 7, 38)])
def test_winograd_with_epilogues_and_dynamic_sizes(residual, shape):
    model, lib = residual
    assert_runs_like(lib, model, torch.randn(shape))


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf, 1e38])
def test_winograd_does_not_spread_what_is_not_finite(bad):
    model = nn.Conv2d(16, 16, 3, padding=1)
    lib = torchferry.compile(model, (torch.randn(1, 16, 14, 14),))
    for y, x in ((0, 0), (5, 6), (13, 13)):
        image = torch.randn(1, 16, 14, 14)
        image[0, 3, y, x] = bad
        assert_runs_like(lib, model, image)


def assert_each_output_is_right(got, conv, x):
    """Within the rounding of the terms under its own filter, however large its neighbours are."""
    weight, bias, x = conv.weight.detach().double(), conv.bias, x.double()
    bias = None if bias is None else bias.detach().double()
    exact = F.conv2d(x, weight, bias, padding=1)
    terms = F.conv2d(x**2, weight**2, None if bias is None else bias**2, padding=1).sqrt()
    assert ((torch.as_tensor(got) - exact).abs() <= 1e-3 * terms).all()


def images_with_outliers():
    """Tiles are 4 x 4, and those at the far edges are cut short."""
    plain, every = torch.randn(32, 22, 23), slice(None)
    places = [(every, y, x) for y in range(8, 12) for x in range(4, 8)]
    places += [(5, y, y + 1) for y in range(18, 22)]
    places += [(every, slice(0, None, 5), slice(2, None, 4)), (5, slice(None, 9)), (every, 21, 0)]
    for number, place in enumerate(places):
        for size in (1e3, -1e4, 1e6, 1e30):
            image = (plain, plain.relu(), 0 * plain)[number % 3].clone()
            image[place] = size
            yield image
    for scale in (1e-20, 1e-4, 1e3, 1e9):
        yield torch.cat([plain[..., :10] * scale, plain[..., 10:]], 2)
    yield plain * 10 ** torch.randint(-6, 6, (1, 22, 23)).float()


@pytest.fixture(scope="module")
def outliers():
    torch.manual_seed(0)
    convs = [nn.Conv2d(32, 48, 3, padding=1, bias=has_bias) for has_bias in (True, *[False] * 4)]
    _, _, masked, uneven, selective = (conv.weight.data for conv in convs)
    masked[:, :, :2], masked[::2, 5] = 0, 0
    uneven *= 10 ** torch.linspace(-5, 5, 48)[:, None, None, None]
    selective[1:, 5] = 0
    images = torch.stack(list(images_with_outliers()))
    with compiled_graphs() as graphs:
        lib = torchferry.compile(lambda x: [conv(x) for conv in convs], (torch.randn_like(images),))
    assert kernels_of(*graphs) == {"Winograd convolution": 4, "convolution": 1}
    return convs, lib, images


@pytest.mark.parametrize("portable", [False, True])
def test_an_outlier_spoils_no_output_that_does_not_see_it(outliers, portable):
    convs, lib, images = outliers
    alone, shared = (lib.session(threads=n, portable=portable)(images) for n in (1, 3))
    for conv, got, again in zip(convs, alone, shared, strict=True):
        assert_each_output_is_right(got, conv, images)
        assert torch.equal(got, again)


@pytest.mark.parametrize("target", ["linux-arm64", "android-armv7"])
def test_outliers_on_other_processors(target):
    runner = runner_or_skip(TARGETS[target])
    conv, images = nn.Conv2d(32, 16, 3, padding=1), torch.stack(list(images_with_outliers())[::9])
    lib = torchferry.compile(conv, (torch.randn_like(images),))
    result = runner.run(lib.build(target), lib.name, [emulate.Call("forward", [images.numpy()])])
    assert_each_output_is_right(result.outputs[0][0].copy(), conv, images)


def test_the_tiles_that_take_the_direct_method_keep_their_epilogues(residual):
    model, lib = residual
    image = torch.randn(2, 3, 21, 38)
    image[:, :, 9::11, 2::7] = math.nan
    assert_runs_like(lib, model, image)


@pytest.mark.parametrize("has_bias", [False, True])
def test_ordinary_tiles_keep_winograds_method(has_bias):
    """A NaN in each tile of a second image shows what the direct method's bits are."""
    conv, noise = nn.Conv2d(64, 32, 3, padding=1, bias=has_bias), torch.randn(1, 64, 64, 64)
    images = torch.cat([noise, noise.relu(), (noise - 2).relu(), noise + 5])
    session = torchferry.compile(conv, (torch.randn_like(images),)).session()
    spoilt = images.clone()
    spoilt[:, 0, 1::4, 1::4] = math.nan
    got, direct = (session(x)[..., 3::4, 3::4] for x in (images, spoilt))
    torch.testing.assert_close(got, direct, rtol=0, atol=1e-4)
    assert (got == direct).all(1).float().mean() < 0.01


def test_winograd_keeps_five_digits_of_a_long_sum_far_from_zero():
    model, x = nn.Conv2d(256, 32, 3, padding=1), torch.rand(1, 256, 16, 16) + 3
    got = torchferry.compile(model, (torch.randn_like(x),))(x)
    exact = model.double()(x.double())
    assert (got - exact).abs().max() < 1e-5 * exact.abs().max()


def test_a_convolution_that_counts_is_exact():
    """As a partial convolution finds where its mask is empty."""
    ones = torch.ones(16, 16, 3, 3)
    mask = (torch.rand(1, 1, 24, 24) < 0.1).float().repeat(1, 16, 1, 1)
    lib = torchferry.compile(lambda x: F.conv2d(x, ones), (torch.rand_like(mask),))
    assert torch.equal(lib(mask), F.conv2d(mask, ones))


def depthwise(channels, *geometry, **options):
    return nn.Conv2d(channels, channels, *geometry, groups=channels, **options)


def test_sliding_depthwise_tiles():
    cases = [(depthwise(17, 3, 1, 1), (1, 17, 3, width)) for width in (1, 4, 5, 6, 7, 8, 9, 350)]
    cases += [
        (depthwise(40, 7, 1, 3, bias=False), (2, 40, 5, 11)),
        (depthwise(16, 7, 2, 9), (1, 16, 4, 400)),
        (depthwise(33, (1, 2)), (2, 33, 2, 10)),
        (depthwise(16, (9, 4), (3, 2), (4, 0), (2, 1)), (1, 16, 20, 15)),
        (nn.Conv1d(20, 20, 5, groups=20), (2, 20, 200)),
    ]
    layers, shapes = zip(*cases, strict=True)
    with compiled_graphs() as graphs:
        lib = compile_and_compare(Each(layers), lambda: tuple(map(torch.randn, shapes)))
    assert [node.kernel.function for node in nodes_of(*graphs, Matmul)] == ["sliding"] * len(cases)
    assert_right_on_other_processors(lib)


class Inverted(nn.Module):
    def __init__(self, expand, middle, project, activation=F.relu6):
        super().__init__()
        self.stem = nn.Conv2d(3, (expand or middle).in_channels, 1)
        self.expand, self.middle, self.project = expand, middle, project
        self.norm, self.activation = nn.BatchNorm2d(middle.out_channels), activation

    def forward(self, image):
        x = self.stem(image)
        y = self.activation(self.expand(x)) if self.expand else x
        y = self.activation(self.norm(self.middle(y)))
        y = self.project(y) if self.project else y
        return channels_last(y + x if y.shape[1] == x.shape[1] else y), channels_last(x)


def pointwise(*channels):
    return nn.Conv2d(*channels, 1)


def test_chains():
    blocks = [
        Inverted(pointwise(8, 48), depthwise(48, 3, 1, 1), pointwise(48, 8)),
        Inverted(pointwise(5, 41), depthwise(41, 5, 2, 2), pointwise(41, 19), F.silu),
        Inverted(nn.Conv2d(4, 16, 3, 1, 1), depthwise(16, (1, 3), 2), None, F.hardswish),
        Inverted(None, depthwise(24, 7, 1, 3), pointwise(24, 70), F.gelu),
        Inverted(pointwise(2, 800), depthwise(800, 3, 1, (4, 1), (2, 1)), pointwise(800, 3)),
        Inverted(pointwise(16, 16), depthwise(16, 3, 1, 1), None),
        Inverted(pointwise(2, 16), depthwise(16, 3, 1, 1), pointwise(16, 5)),
    ]
    shapes = [(1, 3, 90, 9), (2, 3, 29, 31), (1, 3, 30, 30), (3, 3, 14, 5), (1, 3, 14, 2)]
    shapes += [(1, 3, 15, 15), (1, 3, 14, 200)]
    model = randomise_norms(Each(blocks))
    with compiled_graphs() as graphs:
        lib = compile_and_compare(model, lambda: tuple(map(torch.randn, shapes)))
    assert kernels_of(*graphs)["expand-depthwise-project chain"] == 4
    assert kernels_of(*graphs)["expand-depthwise chain"] == 2
    assert kernels_of(*graphs)["depthwise-project chain"] == 1
    assert_right_on_other_processors(lib)


def test_a_chain_with_dynamic_sizes():
    model = randomise_norms(Inverted(pointwise(6, 36), depthwise(36, 3, 1, 1), pointwise(36, 6)))
    sizes = {0: Dim("n", min=0, max=4), 2: Dim("h", min=2, max=90), 3: Dim("w", min=2, max=60)}
    with compiled_graphs() as graphs:
        lib = torchferry.compile(model, (torch.randn(2, 3, 9, 8),), dynamic_shapes=[sizes])
    assert nodes_of(*graphs, Chain)
    for count, height, width in ((2, 2, 2), (1, 90, 60), (4, 17, 3), (0, 5, 5)):
        assert_runs_like(lib, model, torch.randn(count, 3, height, width))


def test_what_is_read_elsewhere_or_in_another_order_is_not_chained():
    expand, middle, project = pointwise(3, 16), depthwise(16, 3, 1, 1), pointwise(16, 16)

    def model(x, y, z):
        wide = expand(x)
        deep = middle(wide)
        return (
            channels_last(project(deep) + deep + wide),
            project(middle(expand(y).transpose(2, 3)).transpose(2, 3)),
            project(middle(expand(z)[:, :, 1:])[:, :, :, 1:]),
        )

    with compiled_graphs() as graphs:
        compile_and_compare(model, lambda: tuple(torch.randn(3, 1, 3, 16, 16)))
    assert not nodes_of(*graphs, Chain)

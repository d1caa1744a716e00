"""Resizing, padding, sampling, pooling and convolution against eager."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import torchferry
from tests.support.ir import compiled_graphs, kernels_of
from tests.support.oracle import assert_runs_like, compile_and_compare

pytestmark = pytest.mark.slow

aten = torch.ops.aten
SPECIALS = torch.tensor([math.nan, math.inf, -math.inf])


def noise(*shape):
    return torch.randint(0, 256, shape, dtype=torch.uint8)


def spoiled(x):
    x.view(-1)[torch.randperm(x.numel())[:3]] = SPECIALS.to(x.dtype)
    return x


def compile_for_any_image(function, example, least=1):
    sizes = {2: Dim("h", min=least, max=200), 3: Dim("w", min=least, max=200)}
    return torchferry.compile(function, (example,), dynamic_shapes=(sizes,))


def test_nearest_resizing():
    def resize(line, image, volume):
        return {
            f"{mode} {x.dim()} {size}": F.interpolate(x, mode=mode, **size)
            for x in (line, image, volume)
            for mode in ("nearest", "nearest-exact")
            for size in ({"size": 41}, {"scale_factor": 1.05}, {"scale_factor": 2.05})
        }

    compile_and_compare(
        resize,
        lambda: (torch.randn(2, 2, 14).double(), noise(1, 2, 14, 6), torch.randn(1, 1, 3, 14, 2)),
    )


def test_nearest_resizing_rounds_as_eager_at_every_size():
    def resize(x, like):
        size = like.shape[-1]
        return [
            (F.interpolate(x, (1, size), mode=mode), F.interpolate(x[0].double(), size, mode=mode))
            for mode in ("nearest", "nearest-exact")
        ]

    def arguments(old, new):
        return torch.arange(float(old)).view(1, 1, 1, old), torch.zeros(new)

    sizes = {3: Dim("old", min=1, max=200)}, {0: Dim("new", min=1, max=200)}
    session = torchferry.compile(resize, arguments(5, 7), dynamic_shapes=sizes).session()
    for old, new in itertools.product(range(1, 64), range(1, 200, 3)):
        got, expected = session(*arguments(old, new)), resize(*arguments(old, new))
        torch.testing.assert_close(got, expected, rtol=0, atol=0, msg=f"{old} to {new}")


def test_smooth_resizing():
    def resize(line, image, volume):
        cases = {"linear": line, "bilinear": image, "bicubic": image, "trilinear": volume}
        return [F.interpolate(image, (4, 20), mode="area")] + [
            F.interpolate(x, mode=mode, align_corners=aligns, **size)
            for mode, x in cases.items()
            for aligns, size in (
                (True, {"size": 7}),
                (True, {"size": 1}),
                (False, {"scale_factor": 1.1}),
                (False, {"scale_factor": 0.6}),
            )
        ]

    compile_and_compare(
        resize,
        lambda: (
            torch.randn(2, 2, 9).double(),
            spoiled(torch.randn(2, 3, 7, 12)),
            torch.randn(1, 2, 3, 5, 4),
        ),
    )


@pytest.mark.parametrize("make", [noise, lambda *shape: spoiled(torch.randn(shape))])
def test_antialiased_resizing(make):
    def resize(x):
        return [
            F.interpolate(x, mode=mode, antialias=True, **options)
            for mode, options in (
                ("bilinear", {"size": (5, 40), "align_corners": True}),
                ("bilinear", {"scale_factor": (1.01, 0.3)}),
                ("bicubic", {"size": (1, 9), "align_corners": True}),
                ("lanczos", {"scale_factor": (0.7, 1.3)}),
            )
        ]

    compile_and_compare(resize, lambda: (make(2, 3, 17, 23),))


def test_resizing_bytes_and_floats_of_any_size():
    def resize(x):
        return [
            F.interpolate(x, (9, 14), mode=mode, antialias=antialias)
            for mode in ("bilinear", "bicubic")
            for antialias in (False, True)
        ] + [F.interpolate(x.float(), (9, 14), mode="bicubic", antialias=True)]

    lib = compile_for_any_image(resize, noise(1, 3, 20, 30))
    for size in [(1, 1), (2, 3), (9, 14), (9, 200), (18, 7), (131, 77), (8, 15), (45, 28)]:
        assert_runs_like(lib, resize, noise(1, 3, *size))


def test_padding():
    def pad(x):
        return {
            f"{mode} {amounts}": F.pad(x[(0,) * (3 - len(amounts) // 2)], amounts, mode)
            for mode in ("reflect", "replicate", "circular")
            for amounts in ((3, 1), (2, -1, -1, 2), (0, 4, 1, 1, 2, 0))
        }

    compile_and_compare(pad, lambda: (torch.randn(2, 2, 3, 4, 5),))


def test_padding_images_of_any_size():
    def pad(x):
        return [F.pad(x, (3, 1, 0, 2), mode) for mode in ("reflect", "replicate", "circular")]

    lib = compile_for_any_image(pad, torch.randn(1, 2, 8, 9), least=5)
    assert_runs_like(lib, pad, torch.randn(1, 2, 5, 17))


@pytest.mark.parametrize(
    ("shape", "modes"),
    [
        ((2, 3, 5, 8), ["bilinear", "nearest", "bicubic"]),
        ((2, 2, 4, 1, 5), ["bilinear", "nearest"]),
    ],
)
def test_grid_sampling(shape, modes):
    axes = len(shape) - 2

    def sample(x, grid):
        return {
            f"{mode} {padding} {aligns}": F.grid_sample(x, grid, mode, padding, aligns)
            for mode in modes
            for padding in ("zeros", "border", "reflection")
            for aligns in (False, True)
        }

    def arguments():
        return torch.randn(shape), torch.randn(2, *[6] * axes, axes) * 1.5

    lib = compile_and_compare(sample, arguments)
    x, grid = arguments()
    assert_runs_like(lib, sample, x, (grid * 4).round() / 4)  # on pixels, and halfway between
    assert_runs_like(lib, sample, spoiled(x.clone()), grid)
    assert_runs_like(lib, sample, x, spoiled(grid))


def test_affine_grids():
    def warp(x, flat, solid):
        return [
            (
                F.grid_sample(x, F.affine_grid(flat, x.shape, aligns), align_corners=aligns),
                F.affine_grid(solid, (2, 1, 3, 2, 4), aligns),
            )
            for aligns in (False, True)
        ]

    compile_and_compare(
        warp, lambda: (torch.randn(2, 3, 5, 6), torch.randn(2, 2, 3), torch.randn(2, 3, 4))
    )


def test_pooling_and_unpooling():
    def pool(x, whole, samples):
        largest, places = F.max_pool2d(x, 2, return_indices=True)
        return {
            "adaptive": (
                F.adaptive_max_pool1d(x[0], 4, True),
                F.adaptive_max_pool2d(x, (3, 11), True),
                F.adaptive_max_pool3d(x, (2, 4, None), True),
            ),
            "fractional": (
                F.fractional_max_pool2d(x, (2, 3), (4, 5), None, True, samples[..., :2]),
                F.fractional_max_pool3d(x[None], 2, (1, 4, 3), None, True, samples[:1, :2]),
            ),
            "integers": (F.max_pool2d(whole, 3, 2, 1, return_indices=True), F.avg_pool2d(whole, 2)),
            "missed": F.max_pool2d(x[..., :1], 2, 1, 1, 2, return_indices=True),
            "unpooled": (
                F.max_unpool2d(largest, places, 2, output_size=x.shape),
                F.max_unpool3d(
                    *F.max_pool3d(x[..., :6, :8], 2, return_indices=True), 2, output_size=(3, 6, 8)
                ),
            ),
        }

    compile_and_compare(
        pool,
        lambda: (
            spoiled(torch.randn(2, 3, 7, 9).round()),
            torch.randint(-9, 3, (2, 5, 6)),
            torch.rand(2, 3, 3),
        ),
    )


def test_unpooling_refuses_an_index_outside_its_plane():
    x, places = torch.randn(1, 2, 1, 1), torch.tensor([0, 3]).view(1, 2, 1, 1)
    lib = torchferry.compile(lambda x, places: F.max_unpool2d(x, places, 2), (x, places))
    with pytest.raises(torchferry.InputError, match="from 0 to 3, got 4"):
        lib(x, places.flip(1) + 1)


def test_gradients_of_pooling():
    def gradients(x, gradient):
        window = [3, 3], [2, 2], [1, 1]
        places = F.max_pool2d(x, *window, return_indices=True)[1]
        return (
            aten.max_pool2d_with_indices_backward(gradient, x, *window, [1, 1], False, places),
            aten.avg_pool2d_backward(gradient, x, *window, False, False, None),
            aten.avg_pool2d_backward(gradient, x, *window, False, True, 5),
            aten.avg_pool2d_backward(gradient, x, [2, 2], [], [0, 0], True, True, None),
            aten._adaptive_avg_pool2d_backward(gradient, x),
            aten._adaptive_avg_pool3d_backward(gradient[:, :2], x),
        )

    compile_and_compare(gradients, lambda: (torch.randn(2, 3, 7, 9), torch.randn(2, 3, 4, 5)))


@pytest.mark.parametrize(
    ("image", "weight", "options", "wanted"),
    [
        ((2, 4, 10, 8), (6, 2, 3, 2), ([3, 2], [1, 0], [1, 2], False, [0, 0], 2), [True] * 3),
        ((2, 4, 5), (4, 3, 3), ([2], [1], [3], True, [2], 2), [True] * 3),
        ((1, 2, 70, 70), (3, 2, 3, 3), ([1], [1], [1], False, [0], 1), [False, True, False]),
        ((2, 2, 4, 5, 4), (3, 2, 2, 3, 1), ([2], [1], [1], False, [0], 1), [True, True, False]),
    ],
)
def test_gradients_of_convolution(image, weight, options, wanted):
    out = torch.convolution(torch.zeros(image), torch.zeros(weight), None, *options).shape

    def gradients(*tensors):
        found = aten.convolution_backward(*tensors, [out[1]], *options, wanted)
        return list(itertools.compress(found, wanted))

    compile_and_compare(gradients, lambda: tuple(map(torch.randn, (out, image, weight))))


def test_convolution_of_volumes_of_any_depth():
    model = torch.nn.Sequential(
        torch.nn.Conv3d(2, 20, (3, 2, 3), (2, 1, 1), (2, 0, 1), (2, 1, 1)),
        torch.nn.ReLU(),
        torch.nn.Conv3d(20, 6, 3, padding=1, groups=2, bias=False),
        torch.nn.Conv3d(6, 6, 3, padding=1, groups=6),
        torch.nn.ConvTranspose3d(6, 4, 2, 2, output_padding=1, groups=2),
    )
    sizes = ({2: Dim("d", min=3, max=12)},)
    with compiled_graphs() as graphs:
        lib = torchferry.compile(model, (torch.randn(2, 2, 7, 5, 6),), dynamic_shapes=sizes)
    for depth in (3, 12):
        assert_runs_like(lib, model, torch.randn(2, 2, depth, 5, 6))
    assert kernels_of(*graphs)["convolution"] == 2


def test_unfolding_and_folding():
    def patches(x):
        options = (2, 3), (2, 1), (1, 2), (1, 2)
        columns = F.unfold(x, *options)
        return columns, F.fold(columns.sin(), x.shape[2:], *options), F.unfold(x[0], 2)

    compile_and_compare(patches, lambda: (torch.randn(2, 3, 6, 7),))


def test_doubles_of_any_size():
    def look(x, grid):
        return (
            [F.grid_sample(x, grid, mode, "reflection", False) for mode in ("bilinear", "bicubic")],
            F.interpolate(x, scale_factor=1.5, mode="bicubic"),
            F.interpolate(x, (4, 5), mode="lanczos", antialias=True),
            F.adaptive_max_pool2d(x, (3, 2), True),
            F.adaptive_avg_pool2d(x, (3, 2)),
        )

    def arguments(*size):
        return torch.randn(1, 2, *size).double(), torch.randn(1, 3, 4, 2).double()

    sizes = {2: Dim("h", min=2, max=40), 3: Dim("w", min=2, max=40)}, None
    lib = torchferry.compile(look, arguments(7, 9), dynamic_shapes=sizes)
    for size in ((2, 2), (4, 40), (23, 5)):
        assert_runs_like(lib, look, *arguments(*size))

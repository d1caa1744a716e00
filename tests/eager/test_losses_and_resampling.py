"""What op_db misses of losses, padding, embeddings and resampling."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.support.eager import assert_same, assert_same_error, on_ours, raised_on_ours, seeded


def with_gradient(function, x):
    x = x.clone().requires_grad_()
    result = function(x)
    return result, torch.autograd.grad(result, x, seeded(*result.shape).to(result.dtype))[0]


def image(*shape):
    return torch.from_numpy(np.random.default_rng(0).integers(0, 256, shape, np.uint8))


FILTERS = [*itertools.product(("bilinear", "bicubic"), (False, True))]


@pytest.mark.parametrize(("mode", "antialias"), [*FILTERS, ("lanczos", True)])
@pytest.mark.parametrize("size", [(17, 23), (90, 53), (1, 140)])
def test_bytes_are_resized_exactly(mode, antialias, size):
    assert_same(
        lambda x: F.interpolate(x, size, mode=mode, antialias=antialias), image(2, 3, 61, 53)
    )


@pytest.mark.parametrize(("mode", "antialias"), [*FILTERS, ("lanczos", True)])
@pytest.mark.parametrize("factor", [0.37, (1.0, 2.6)])
def test_resizing_by_a_factor(mode, antialias, factor):
    def resize(x):
        return F.interpolate(x, scale_factor=factor, mode=mode, antialias=antialias)

    assert_same(with_gradient, resize, seeded(1, 2, 19, 30, dtype="float64"))


@pytest.mark.parametrize(("mode", "antialias"), FILTERS)
def test_a_factor_that_leaves_the_size(mode, antialias):
    """PyTorch's gradient here is not that of its own result, so ours is checked numerically."""

    def resize(x):
        return F.interpolate(x, scale_factor=1.1, mode=mode, antialias=antialias)

    x = seeded(1, 1, 3, 4, dtype="float64", requires_grad=True)
    assert_same(resize, x)
    assert on_ours(lambda: torch.autograd.gradcheck(resize, x))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_picks_the_same_pixel_at_every_size(mode):
    def resized():
        lines = [torch.arange(float(n)).reshape(1, 1, n) for n in (1, 6, 14, 26, 75, 224)]
        return [F.interpolate(x, size, mode=mode) for x in lines for size in range(1, 100, 3)]

    assert_same(resized)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_sampling_far_outside(mode, padding, align_corners):
    x, grid = seeded(2, 2, 1, 5, dtype="float64"), seeded(2, 4, 4, 2, dtype="float64") * 4

    def sample(grid):
        return F.grid_sample(x, grid, mode, padding, align_corners)

    assert_same(with_gradient, sample, grid)


@pytest.mark.parametrize("size", [(2, 1, 3, 4), (2, 1, 2, 1, 3)])
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.filterwarnings("ignore:Since version")
def test_affine_grid(size, align_corners):
    theta = seeded(2, len(size) - 2, len(size) - 1)
    assert_same(with_gradient, lambda x: F.affine_grid(x, size, align_corners), theta)


@pytest.mark.parametrize("kernel", [(2, 2), (5, 4)])
def test_fold(kernel):
    def fold(x):
        return F.fold(x, (7, 6), kernel, dilation=(1, 2), padding=(1, 1), stride=(2, 1))

    blocks = F.unfold(torch.zeros(1, 7, 6), kernel, (1, 2), (1, 1), (2, 1)).shape[-1]
    assert_same(with_gradient, fold, seeded(2, 3 * kernel[0] * kernel[1], blocks))


@pytest.mark.parametrize("reduction", ["none", "mean"])
@pytest.mark.parametrize("zero_infinity", [False, True])
def test_ctc_with_repeats_and_empty_and_impossible_targets(reduction, zero_infinity):
    def loss(x):
        targets = torch.tensor([1, 1, 2, 3, 3, 3, 1])
        lengths = [6, 4, 3, 0, 1], [3, 0, 3, 0, 1]
        return F.ctc_loss(x.log_softmax(2), targets, *lengths, 0, reduction, zero_infinity)

    assert_same(with_gradient, loss, seeded(6, 5, 4))


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("target", [[[0, 2], [1, 1]], [[1, 1], [1, 1]]])
def test_smoothed_cross_entropy_with_ignored_labels(reduction, target):
    def loss(x):
        options = {"ignore_index": 1, "reduction": reduction, "label_smoothing": 0.2}
        return F.cross_entropy(x, torch.tensor(target), seeded(3).abs(), **options)

    assert_same(with_gradient, loss, seeded(2, 3, 2))


def test_logits_and_probabilities_at_their_extremes():
    y = torch.tensor([0.0, 1.0, 0.3, 1.0, 0.0])
    logits, probabilities = torch.tensor([-200, 200, 0, -90, 30.0]), torch.tensor([0, 1, 0, 0, 1.0])
    assert_same(with_gradient, lambda x: F.binary_cross_entropy_with_logits(x, y), logits)
    assert_same(with_gradient, lambda x: F.binary_cross_entropy(x, y), probabilities)


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_padding_that_also_crops(mode):
    assert_same(with_gradient, lambda x: F.pad(x, (-2, 3, 1, -1), mode), seeded(2, 4, 6))


def test_max_norm_rescales_the_table_itself():
    def look_up():
        table = seeded(5, 3)
        return F.embedding(torch.tensor([[3, 1], [3, 0]]), table, max_norm=0.9), table

    assert_same(look_up)


@pytest.mark.parametrize(
    "call",
    [
        lambda: F.embedding(torch.tensor([-1]), seeded(3, 2)),
        lambda: F.embedding(torch.tensor([3]), seeded(3, 2)),
        lambda: F.embedding_bag(torch.tensor([[0, 3]]), seeded(3, 2)),
        lambda: F.embedding_bag(torch.tensor([0, 1]), seeded(3, 2), torch.tensor([0, 3])),
        lambda: F.cross_entropy(seeded(2, 3), torch.tensor([0, -1])),
        lambda: F.cross_entropy(seeded(2, 3), torch.tensor([0, 1, 2])),
        lambda: F.binary_cross_entropy(torch.tensor([1.5]), torch.ones(1)),
        lambda: F.one_hot(torch.tensor([3]), 3),
        lambda: F.pad(seeded(1, 3), (3, 0), "reflect"),
        lambda: F.interpolate(seeded(1, 1, 3), scale_factor=0.1),
        lambda: F.fold(seeded(4, 5), (3, 3), 2),
        lambda: F.ctc_loss(seeded(2, 1, 3), torch.tensor([[1]]), [3], [1]),
    ],
)
def test_bad_input(call):
    assert_same_error(call)


def test_sparse_gradients_are_refused():
    raised = raised_on_ours(lambda: torch.nn.Embedding(3, 2, sparse=True)(torch.tensor([0])))
    assert raised.is_refusal and "sparse" in raised.message

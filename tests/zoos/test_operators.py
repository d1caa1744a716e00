"""torchvision's own NMS and RoIAlign compile, and torchferry.vision gives their answers."""

import math

import pytest
import torch
from torch.export import Dim
from torchvision import ops

import torchferry
from tests.support.oracle import assert_matches, assert_runs_like, compile_and_compare
from torchferry import vision

pytestmark = pytest.mark.newest_torch


def random_boxes(count, dtype=torch.float32):
    starts = torch.randint(-3, 12, (count, 2))
    return torch.cat((starts, starts + torch.randint(-1, 12, (count, 2))), 1).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_nms(dtype):
    thresholds = 0.0, 0.2, 1 / 3, 0.5

    def suppress(boxes, scores):
        return [ops.nms(boxes, scores, threshold) for threshold in thresholds]

    def arguments(count):
        boxes, scores = random_boxes(count, dtype), torch.randn(count, dtype=dtype).round()
        scores[5::9], boxes[7::11, 1], boxes[8::13, 2] = math.nan, math.nan, math.inf
        return boxes, scores

    sizes = [{0: Dim("n", min=0, max=500)}] * 2
    lib = torchferry.compile(suppress, arguments(20), dynamic_shapes=sizes)
    for boxes, scores in map(arguments, (0, 1, 20, 500)):
        assert_runs_like(lib, suppress, boxes, scores)
        assert_matches([vision.nms(boxes, scores, t) for t in thresholds], suppress(boxes, scores))


def test_score_threshold_boolean_indexing_and_nms():
    def detect(boxes, scores):
        is_good = scores > 0.3
        return boxes[is_good][ops.nms(boxes[is_good], scores[is_good], 0.2)]

    lib = compile_and_compare(detect, lambda: (random_boxes(20), torch.rand(20)))
    assert lib(random_boxes(20), torch.zeros(20)).shape == (0, 4)


def test_batched_nms():
    compile_and_compare(
        lambda boxes, scores, classes: ops.batched_nms(boxes, scores, classes, 0.2),
        lambda: (random_boxes(50).abs(), torch.rand(50), torch.randint(0, 3, (50,))),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_roi_align(dtype):
    def pool(x, boxes, align=ops.roi_align):
        return [
            align(x, boxes, (2, 3), scale, samples, aligned)
            for scale, samples in ((1.0, -1), (0.7, 0), (0.5, 2))
            for aligned in (False, True)
        ]

    def arguments():
        boxes = torch.cat((torch.randint(0, 2, (200, 1)), random_boxes(200, dtype)), 1)
        return torch.randn(2, 5, 9, 11, dtype=dtype), boxes

    compile_and_compare(pool, arguments)
    x, boxes = arguments()
    assert_matches(pool(x, boxes, vision.roi_align), pool(x, boxes))


def test_roi_align_at_dynamic_sizes():
    """The build tries a batch and a picture of 0 and 1, on which torchvision's kernel crashes."""

    def pool(x, boxes):
        return ops.roi_align(x, boxes, 2)

    def arguments(images, height, count):
        boxes = torch.cat((torch.randint(0, images, (count, 1)), random_boxes(count)), 1)
        return torch.randn(images, 5, height, 11), boxes

    sizes = {0: Dim("images", max=8), 2: Dim("height", max=18)}, {0: Dim("boxes", max=300)}
    lib = torchferry.compile(pool, arguments(4, 9, 200), dynamic_shapes=sizes)
    for shape in ((1, 1, 3), (8, 18, 300), (2, 4, 0)):
        assert_runs_like(lib, pool, *arguments(*shape))

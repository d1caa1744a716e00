"""NMS, RoIAlign, box decoding and top-k: known answers, and the library against eager."""

import math

import pytest
import torch
from torch.export import Dim

import torchferry
from tests.support.oracle import assert_matches, assert_runs_like, compile_and_compare
from torchferry import vision


def random_boxes(count, dtype=torch.float32):
    starts = torch.randint(0, 8, (count, 2))
    return torch.cat((starts, starts + torch.randint(0, 7, (count, 2))), 1).to(dtype)


def test_score_threshold_boolean_indexing_and_nms():
    def detect(boxes, scores):
        is_good = scores > 0.3
        boxes, scores = boxes[is_good], scores[is_good]
        kept = vision.nms(boxes, scores, 0.2)
        return boxes[kept], scores[kept]

    lib = compile_and_compare(detect, lambda: (random_boxes(20), torch.rand(20)))
    boxes, scores = random_boxes(20), torch.rand(20)
    assert 1 < len(lib(boxes, scores)[0]) < (scores > 0.3).sum()
    assert_runs_like(lib, detect, boxes, scores)
    assert [tuple(x.shape) for x in lib(boxes, scores * 0.3)] == [(0, 4), (0,)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_nms_of_any_number_of_boxes(dtype):
    def suppress(boxes, scores, classes):
        return [vision.nms(boxes, scores, threshold) for threshold in (0.0, 0.2, 0.5)] + [
            vision.nms(boxes, scores, 0.1, classes=classes, limit=7)
        ]

    def arguments(count):
        boxes, scores = random_boxes(count, dtype), torch.randn(count).round()
        scores[5::9], boxes[7::11, 1], boxes[8::13, 2] = math.nan, math.nan, math.inf
        return boxes, scores, torch.randint(0, 3, (count,), dtype=torch.int32)

    sizes = [{0: Dim("n", min=0, max=300)}] * 3
    lib = torchferry.compile(suppress, arguments(20), dynamic_shapes=sizes)
    for count in (0, 1, 2, 40, 300):
        assert_runs_like(lib, suppress, *arguments(count))
    # Neighbours overlap by a third. The first suppresses the second, which spares the third.
    row = torch.tensor([[0, 0, 2, 1], [1, 0, 3, 1], [2, 0, 4, 1]], dtype=dtype)
    found = lib(row, torch.tensor([3.0, 2, 1]), torch.tensor([0, 1, 1], dtype=torch.int32))
    assert [kept.tolist() for kept in found] == [[0, 2], [0, 2], [0, 1, 2], [0, 1]]


def test_decoding_and_selecting_boxes():
    anchors, select = random_boxes(30) + torch.tensor([0, 0, 1, 1]), vision.SelectBoxes(0.6, 0.1, 9)

    def detect(deltas, logits):
        return select(vision.decode_boxes(deltas, anchors, (10, 10, 5, 5)), logits.sigmoid())

    lib = compile_and_compare(detect, lambda: (torch.randn(30, 4), torch.randn(30, 3)))
    deltas, logits = torch.tensor([[10, -5, 5 * math.log(2), 0]] * 30), torch.full((30, 3), -9.0)
    assert lib(deltas, logits).boxes.shape == (0, 4)
    logits[4, 2] = 9
    left, top, right, bottom = anchors[4].tolist()
    width, height = right - left, bottom - top
    box = [left + width / 2, top - height / 2, right + width * 1.5, bottom - height / 2]
    expected = torch.tensor([box]), torch.tensor([9.0]).sigmoid(), torch.tensor([2])
    assert_matches(tuple(lib(deltas, logits)), expected)


def regions(count, dtype):
    starts = torch.rand(count, 2) * 30 - 6
    images = torch.randint(0, 2, (count, 1))
    return torch.cat((images, starts, starts + torch.rand(count, 2) * 20 - 2), 1).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_roi_align(dtype):
    def pool(x, boxes):
        return [
            vision.roi_align(x, boxes, (2, 3), 0.5, samples, aligned)
            for samples in (-1, 2)
            for aligned in (False, True)
        ] + [vision.roi_align(x, [boxes[:, 1:], boxes[:, 1:] / 2], 2)]

    x = torch.randn(2, 5, 9, 11, dtype=dtype)
    sizes = None, {0: Dim("k", min=0, max=40)}
    lib = torchferry.compile(pool, (x, regions(4, dtype)), dynamic_shapes=sizes)
    for count in (0, 1, 40):
        assert_runs_like(lib, pool, torch.randn_like(x), regions(count, dtype))

    # On a ramp, a bin's average is the level at its centre.
    ramp = (torch.arange(11) + 100 * torch.arange(9)[:, None]).to(dtype).expand_as(x)
    centres = torch.tensor([2, 4, 6]) + torch.tensor([[300], [500]])
    bins = lib(ramp, torch.tensor([[1, 2, 4, 14, 12]], dtype=dtype))[0]
    assert_matches(bins[0, 0], centres.to(dtype))
    for box, message in (([2, 0, 0, 1, 1], "0 to 1, got 2"), ([0, 0, 0, math.inf, 1], "box 0")):
        with pytest.raises(torchferry.InputError, match=message):
            lib(x, torch.tensor([box], dtype=dtype))


def test_top_k():
    def rank(logits):
        return vision.TopK(2)(logits), vision.TopK(9, multi_label=True)(logits)

    lib = compile_and_compare(rank, lambda: (torch.randn(1, 4),))
    single, multiple = lib(torch.tensor([[1.0, 3, 1, 5]]).log())
    assert_matches(tuple(single), (torch.tensor([[0.5, 0.3]]), torch.tensor([[3, 1]])))
    expected = torch.tensor([[5 / 6, 3 / 4, 1 / 2, 1 / 2]]), torch.tensor([[3, 1, 0, 2]])
    assert_matches(tuple(multiple), expected)

"""Boxes, each given by its corners as (left, top, right, bottom)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchferry.errors import UsageError
from torchferry.vision.arguments import height_and_width, positive

_LARGEST_LOG_GROWTH = math.log(1000 / 16)
"""Keeps exp from overflowing. R-CNN models are trained with this limit."""


def to_corners(boxes: Tensor) -> Tensor:
    """From (centre x, centre y, width, height), as YOLO and DETR give boxes."""
    centres, halves = boxes[..., :2], boxes[..., 2:] / 2
    return torch.cat((centres - halves, centres + halves), -1)


def decode_boxes(deltas: Tensor, anchors: Tensor, weights: Sequence[float] = (1,) * 4) -> Tensor:
    """Move and stretch anchors by (dx, dy, log dw, log dh) / weights, as SSD and R-CNN do."""
    if len(weights) != 4:
        raise UsageError(f"weights must be four numbers, not {weights!r}")
    deltas = deltas / deltas.new_tensor(weights)
    sides = anchors[..., 2:] - anchors[..., :2]
    centres = anchors[..., :2] + sides / 2 + deltas[..., :2] * sides
    growth = deltas[..., 2:].clamp(max=_LARGEST_LOG_GROWTH).exp()
    return to_corners(torch.cat((centres, sides * growth), -1))


@torch.library.custom_op("torchferry::nms", mutates_args=())
def _nms(
    boxes: Tensor, scores: Tensor, threshold: float, classes: Tensor | None, limit: int | None
) -> Tensor:
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    waiting = scores.argsort(descending=True, stable=True)
    kept: list[int] = []
    while len(waiting) and len(kept) != limit:
        best, waiting = waiting[0], waiting[1:]
        kept.append(int(best))
        starts = torch.maximum(boxes[best, :2], boxes[waiting, :2])
        ends = torch.minimum(boxes[best, 2:], boxes[waiting, 2:])
        shared = (ends - starts).clamp(min=0).prod(1)
        is_covered = (shared / (areas[best] + areas[waiting] - shared)).double() > threshold
        if classes is not None:
            is_covered &= classes[waiting] == classes[best]
        waiting = waiting[~is_covered]
    return torch.tensor(kept, dtype=torch.int64)


@_nms.register_fake
def _(boxes: Tensor, *options: object) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def _require_floats(name: str, tensor: Tensor, rank: int, columns: int | None = None) -> None:
    if not tensor.is_floating_point() or tensor.dim() != rank:
        raise UsageError(
            f"{name} must be floats with {rank} axes, not {tensor.dtype} {list(tensor.shape)}"
        )
    if columns is not None and tensor.shape[-1] != columns:
        raise UsageError(f"{name} must have {columns} columns, not {tensor.shape[-1]}")


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    *,
    classes: Tensor | None = None,
    limit: int | None = None,
) -> Tensor:
    """The positions of the boxes that no better box overlaps by more than the threshold.

    They come best first, `limit` at most. With `classes`, only boxes of one class compete.
    """
    _require_floats("boxes", boxes, 2, 4)
    _require_floats("scores", scores, 1)
    if classes is not None and (classes.dim() != 1 or classes.is_floating_point()):
        raise UsageError("classes must be integers with one axis")
    for each in (scores, scores if classes is None else classes):
        torch._check(each.shape[0] == boxes.shape[0], lambda: "each box needs one score and class")
    limit = None if limit is None else positive("limit", limit)
    kept: Tensor = _nms(boxes, scores, iou_threshold, classes, limit)
    return kept


class Detections(NamedTuple):
    boxes: Tensor
    scores: Tensor
    classes: Tensor
    """Positions in the library's labels."""


class SelectBoxes(torch.nn.Module):
    """From boxes [n, 4] and scores [n, classes] to the detections worth showing, best first.

    Each box takes its best class. Those that score above the threshold go through NMS by class.
    """

    def __init__(
        self, score_threshold: float = 0.25, iou_threshold: float = 0.5, limit: int = 100
    ) -> None:
        super().__init__()
        self.score_threshold, self.iou_threshold = score_threshold, iou_threshold
        self.limit = positive("limit", limit)

    def forward(self, boxes: Tensor, scores: Tensor) -> Detections:
        _require_floats("scores", scores, 2)
        scores, classes = scores.max(1)
        good = (scores > self.score_threshold).nonzero()[:, 0]
        found = nms(
            boxes[good], scores[good], self.iou_threshold, classes=classes[good], limit=self.limit
        )
        kept = good[found]
        return Detections(boxes[kept], scores[kept], classes[kept])


def _sampled_rows(image: Tensor, start: Tensor, length: Tensor, bins: int, samples: int) -> Tensor:
    """The mean of each bin's samples along the last axis. The bins become the axis before it."""
    extent, step = image.shape[-1], length / bins
    samples = samples if samples > 0 else max(math.ceil(step), 0)
    within = (torch.arange(samples, dtype=image.dtype) + 0.5) * step / samples
    places = (start + torch.arange(bins, dtype=image.dtype) * step)[:, None] + within
    is_near = (places >= -1) & (places <= extent)
    places = places.clamp(0, extent - 1)
    before = places.long()
    after, share = (before + 1).clamp(max=extent - 1), places - before
    values = image[..., before] * (1 - share) + image[..., after] * share
    return (values.where(is_near, 0).sum(-1) / max(samples, 1)).transpose(-1, -2)


@torch.library.custom_op("torchferry::roi_align", mutates_args=())
def _roi_align(
    x: Tensor, regions: Tensor, scale: float, height: int, width: int, samples: int, aligned: bool
) -> Tensor:
    result = x.new_empty((len(regions), x.shape[1], height, width))
    for region, out in zip(regions, result, strict=True):
        if not -1 < region[0] < len(x):
            raise IndexError(f"a region names image {region[0]:g}, but there are {len(x)}")
        corners = region[1:] * scale - (0.5 if aligned else 0)
        sides = (corners[2:] - corners[:2]).clamp(min=-math.inf if aligned else 1)
        columns = _sampled_rows(x[int(region[0])], corners[0], sides[0], width, samples)
        out.copy_(_sampled_rows(columns, corners[1], sides[1], height, samples))
    return result


@_roi_align.register_fake
def _(x: Tensor, regions: Tensor, scale: float, height: int, width: int, *rest: object) -> Tensor:
    return x.new_empty((regions.shape[0], x.shape[1], height, width))


def roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Average bilinear samples over a grid of bins in each box, with torchvision's arguments.

    `boxes` is [k, 5], each row led by its image's number, or a list of [k, 4] for each image.
    """
    if not isinstance(boxes, Tensor):
        numbered = (torch.nn.functional.pad(own, (1, 0), value=n) for n, own in enumerate(boxes))
        boxes = torch.cat(list(numbered))
    _require_floats("input", input, 4)
    _require_floats("boxes", boxes, 2, 5)
    size = height_and_width("output_size", output_size)
    result: Tensor = _roi_align(
        input, boxes.to(input.dtype), spatial_scale, *size, sampling_ratio, aligned
    )
    return result

"""Steps before and after a vision model, which run in eager and compile into the library."""

from torchferry.vision.boxes import (
    Detections,
    SelectBoxes,
    decode_boxes,
    nms,
    roi_align,
    to_corners,
)
from torchferry.vision.classes import Ranking, TopK
from torchferry.vision.pixels import Preprocess, photograph

__all__ = [
    "Detections",
    "Preprocess",
    "Ranking",
    "SelectBoxes",
    "TopK",
    "decode_boxes",
    "nms",
    "photograph",
    "roi_align",
    "to_corners",
]

"""The vision routines on Arm, and in the other platforms' libraries."""

import torch

import torchferry
from tests.support.needs import runner_or_skip
from torchferry import targets, vision


def test_vision_routines_build_everywhere_and_agree_on_arm():
    prepare, select = vision.Preprocess((20, 120), resample="lanczos"), vision.SelectBoxes()

    def detect(pixels, boxes, scores):
        found = select(boxes, scores)
        crops = vision.roi_align(prepare(pixels), [found.boxes], 2)
        return prepare.resize(pixels), prepare.resize(pixels.transpose(0, 1)), found, crops

    pixels = torch.randint(0, 256, (40, 200, 4), dtype=torch.uint8)
    boxes = vision.to_corners(torch.rand(20, 4) * 10 + 5)
    lib = torchferry.compile(detect, (pixels, boxes, torch.rand(20, 2)))
    for target in ("windows-x86_64", "android-arm64"):
        assert lib.build(target).stat().st_size
    runner_or_skip(targets.TARGETS["ios-arm64"])
    assert lib.verify("ios-arm64").error < 1e-6

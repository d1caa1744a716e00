"""A checkpoint's image processor, as a module that can be compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from PIL import Image

from torchferry import vision
from torchferry.errors import UsageError

_WARPED_FROM = 384
"""From this size on, ConvNeXt's processor stretches a picture instead of cropping it."""
_YOLOS_MULTIPLE = 16
_ROUNDING = 1e-5
Prepare = Callable[[torch.Tensor], torch.Tensor]
_Fit = Callable[[torch.Tensor], torch.Tensor]
"""From a picture's height and width to those after resizing. The processors work these out in
float64 and truncate, which can lose a pixel, so the same operations are done in the same order."""


def read(transformers: Any, location: str) -> Any:
    """The checkpoint's image processor in its Pillow form, or None if it has none."""
    try:
        fields, _ = transformers.ImageProcessingMixin.get_image_processor_dict(location)
    except OSError:
        return None
    if any("Image" in key or "Feature" in key for key in fields.get("auto_map", ())):
        raise UsageError("it brings its own Python code, which torchferry never runs")
    has_backends = hasattr(transformers, "PilBackend")
    options = {"backend": "pil"} if has_backends else {"use_fast": False}
    return transformers.AutoImageProcessor.from_pretrained(
        location, trust_remote_code=False, **options
    )


def _within_edges(shortest: int, longest: int, is_yolos: bool, sides: torch.Tensor) -> torch.Tensor:
    short, long = sides.min(), sides.max()
    exact = torch.where(long / short * shortest > longest, longest * short / long, shortest)
    fitted = torch.where(sides == short, exact.round(), (exact * long / short).floor())
    stays = short == exact.round()
    if not is_yolos:
        return torch.where(stays, sides, fitted)
    fitted = torch.where(stays & (sides[0] <= sides[1]), sides, fitted)
    return fitted - fitted % _YOLOS_MULTIPLE


def _within_box(height: int, width: int, sides: torch.Tensor) -> torch.Tensor:
    return (sides * (sides.new_tensor([height, width]) / sides).min()).floor()


def _fitting(processor: Any) -> tuple[_Fit, tuple[int, int]] | None:
    """For a processor that keeps the whole picture and its aspect ratio; with the largest size."""
    size = processor.size
    if size.get("longest_edge") and size.get("shortest_edge"):
        shortest, longest = size["shortest_edge"], size["longest_edge"]
        is_yolos = type(processor).__name__.startswith("Yolos")
        # A picture a little too long stays as it is, if rounding gives its own shorter side.
        most = longest + max(longest // 32, 16)
        return partial(_within_edges, shortest, longest, is_yolos), (most, most)
    if size.get("max_height") and size.get("max_width"):
        box = size["max_height"], size["max_width"]
        return partial(_within_box, *box), box
    return None


def _fitted(
    preprocess: vision.Preprocess, fit: _Fit, largest: tuple[int, int], pixels: torch.Tensor
) -> torch.Tensor:
    sides = torch.stack([torch.full((), side, dtype=torch.float64) for side in pixels.shape[:2]])
    fitted = fit(sides).to(torch.int64)
    fits = ((fitted >= 1) & (fitted <= fitted.new_tensor(largest))).all()
    torch._assert_async(fits, "the picture is too thin for the image processor's sizes")
    size = fitted.tolist()
    for side, most in zip(size, largest, strict=True):
        torch._check(side >= 1)
        torch._check(side <= most)
    result: torch.Tensor = preprocess(pixels, size)
    return result


def _sides(size: Any) -> Any:
    """A processor's size as (height, width), or as the shorter side."""
    return (size["height"], size["width"]) if size.get("height") else size.get("shortest_edge")


def _resize_and_crop(processor: Any) -> tuple[Any, Any]:
    if processor.size.get("longest_edge"):
        raise UsageError("it has a longest_edge")
    size = _sides(processor.size)
    crop = _sides(processor.crop_size) if getattr(processor, "do_center_crop", False) else None
    if (share := getattr(processor, "crop_pct", None)) and isinstance(size, int):
        is_warped = crop is None and size >= _WARPED_FROM
        size, crop = ((size, size), None) if is_warped else (int(size / share), crop or size)
    return size, crop


def _from_settings(processor: Any, may_vary: bool, ignores_alpha: bool) -> Prepare:
    if not getattr(processor, "do_resize", True):
        raise UsageError("do_resize is false")
    if getattr(processor, "do_pad", False) and getattr(processor, "pad_size", None):
        raise UsageError("it has a pad_size")
    fitting = _fitting(processor) if may_vary else None
    normalises = getattr(processor, "do_normalize", False)
    preprocess = vision.Preprocess(
        *((fitting[1], None) if fitting else _resize_and_crop(processor)),
        resample=Image.Resampling(processor.resample).name.lower(),
        mean=processor.image_mean if normalises else 0,
        std=processor.image_std if normalises else 1,
        scale=processor.rescale_factor if processor.do_rescale else 1,
        ignore_alpha=ignores_alpha,
    )
    return partial(_fitted, preprocess, *fitting) if fitting else preprocess


def pixel_values(processor: Any, pixels: torch.Tensor, **options: Any) -> torch.Tensor:
    picture = Image.fromarray(pixels.numpy())
    values: torch.Tensor = processor(picture, return_tensors="pt", **options)["pixel_values"]
    return values


def _agrees(processor: Any, prepare: Prepare, pixels: torch.Tensor) -> bool:
    ours, theirs = prepare(pixels), pixel_values(processor, pixels)
    if ours.shape != theirs.shape:
        return False
    return bool((ours - theirs).abs().max() <= _ROUNDING * theirs.abs().max())


def as_module(processor: Any, may_vary: bool) -> Prepare:
    """From a picture's bytes to `pixel_values`, whose size `may_vary` with the picture's.

    Processors have code besides their settings, so ours has to match theirs on pictures.
    """
    wide = vision.Preprocess.example()
    pictures = [wide, wide.transpose(0, 1).repeat(5, 6, 1), wide.repeat(1, 4, 1)]
    if getattr(processor, "do_convert_rgb", False):
        pictures.insert(0, torch.cat([wide, wide[..., :1]], -1))
    for ignores_alpha in (False, True):
        prepare = _from_settings(processor, may_vary, ignores_alpha)
        if all(_agrees(processor, prepare, pixels) for pixels in pictures):
            return prepare
    raise UsageError("it does more than resize, crop and normalise")

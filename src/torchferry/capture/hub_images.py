"""The method of an `hf:` image model that takes a picture's bytes: `classify` or `detect`."""

import warnings
from typing import Any

import torch
from PIL import Image

from torchferry import vision
from torchferry.capture.export import Method
from torchferry.errors import UsageError

DETECTORS = ("detr", "table-transformer", "yolos")
"""Those that score each query by softmax, with a last class that stands for no object."""
_DETECTION_THRESHOLD = 0.5
_WARPED_FROM = 384
"""From this size on, ConvNeXt's processor stretches a picture instead of cropping it."""
_ROUNDING = 1e-5


def _read_processor(transformers: Any, location: str) -> Any:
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


def _sides(size: Any) -> Any:
    """A processor's size as (height, width), or as the shorter side."""
    return (size["height"], size["width"]) if size.get("height") else size.get("shortest_edge")


def _like(processor: Any) -> vision.Preprocess:
    size = _sides(processor.size)
    crop = _sides(processor.crop_size) if getattr(processor, "do_center_crop", False) else None
    if (share := getattr(processor, "crop_pct", None)) and isinstance(size, int):
        is_warped = crop is None and size >= _WARPED_FROM
        size, crop = ((size, size), None) if is_warped else (int(size / share), crop or size)
    normalises = getattr(processor, "do_normalize", False)
    return vision.Preprocess(
        size,
        crop,
        resample=Image.Resampling(processor.resample).name.lower(),
        mean=processor.image_mean if normalises else 0,
        std=processor.image_std if normalises else 1,
        scale=processor.rescale_factor if processor.do_rescale else 1,
    )


def _preprocessing(processor: Any, shape: torch.Size) -> vision.Preprocess:
    """Processors have code besides their settings, so ours has to match theirs on pictures."""
    preprocess, wide = _like(processor), vision.Preprocess.example()
    for pixels in (wide, wide.transpose(0, 1).repeat(5, 6, 1)):
        ours = preprocess(pixels)
        theirs = processor(Image.fromarray(pixels.numpy()), return_tensors="pt")["pixel_values"]
        if not ours.shape == theirs.shape == shape:
            raise UsageError(f"it gives {list(theirs.shape)}, and the model takes {list(shape)}")
        if (ours - theirs).abs().max() > _ROUNDING * theirs.abs().max():
            raise UsageError("it does more than resize, crop and normalise")
    return preprocess


def _classifier(model: Any, preprocess: vision.Preprocess) -> Any:
    config = model.config
    is_multi_label = config.problem_type == "multi_label_classification" or config.num_labels == 1
    best = vision.TopK(multi_label=is_multi_label)

    def classify(pixels: torch.Tensor) -> Any:
        return best(model(preprocess(pixels)).logits[0])

    return classify


def _detector(model: Any, preprocess: vision.Preprocess) -> Any:
    def detect(pixels: torch.Tensor) -> Any:
        output, (height, width, _) = model(preprocess(pixels)), pixels.shape
        logits, shares = output.logits[0], vision.to_corners(output.pred_boxes[0])
        boxes = torch.stack((shares[:, ::2] * width, shares[:, 1::2] * height), -1).flatten(1)
        # These models learn to report each object once, so no box suppresses another.
        select = vision.SelectBoxes(_DETECTION_THRESHOLD, float("inf"), len(logits))
        return select(boxes, logits.softmax(-1)[:, :-1])

    return detect


def add_pixel_method(
    transformers: Any, location: str, model: Any, shape: torch.Size, label: str
) -> dict[str, Method]:
    """Give the model its method, if its processor can be followed. `shape` is its own input's."""
    detects = model.config.model_type in DETECTORS
    name = "detect" if detects else "classify"
    try:
        processor = _read_processor(transformers, location)
        if processor is None:
            return {}
        if detects:  # a library's network has one size, so the picture is stretched to it
            processor.size = type(processor.size)(height=shape[2], width=shape[3])
        preprocess = _preprocessing(processor, shape)
    except Exception as error:  # whatever a processor raises, the network itself still compiles
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        warnings.warn(
            f"{label} has no {name} method, as its image processor cannot be followed: {reason}",
            stacklevel=2,
        )
        return {}
    setattr(model, name, (_detector if detects else _classifier)(model, preprocess))
    return {name: Method((preprocess.example(),), dynamic_shapes=(preprocess.sizes(),))}

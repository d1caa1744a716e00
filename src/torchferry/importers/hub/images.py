"""An `hf:` image model, and its method that takes a picture's bytes: `classify` or `detect`."""

import warnings
from typing import Any

import torch

from torchferry import vision
from torchferry.capture.export import Method
from torchferry.errors import UsageError
from torchferry.importers.hub import processors
from torchferry.importers.hub.processors import Prepare
from torchferry.importers.source import Source

DETECTORS = ("detr", "table-transformer", "yolos")
"""Those that score each query by softmax, with a last class that stands for no object."""
_DETECTION_THRESHOLD = 0.5
_DEFAULT_SIZE = 224


def _classifier(model: Any, preprocess: Prepare) -> Any:
    config = model.config
    is_multi_label = config.problem_type == "multi_label_classification" or config.num_labels == 1
    best = vision.TopK(multi_label=is_multi_label)

    def classify(pixels: torch.Tensor) -> Any:
        return best(model(preprocess(pixels)).logits[0])

    return classify


def _assume_several_places(_encoder: Any, _args: Any, kwargs: dict[str, Any]) -> None:
    torch._check(kwargs["inputs_embeds"].shape[1] > 1)


def _detector(model: Any, preprocess: Prepare) -> Any:
    if model.config.model_type == "detr":
        # Its attention asks, and tracing cannot tell from a size that is only known in the call.
        model.model.encoder.register_forward_pre_hook(_assume_several_places, with_kwargs=True)

    def detect(pixels: torch.Tensor) -> Any:
        output, (height, width, _) = model(preprocess(pixels)), pixels.shape
        logits, shares = output.logits[0], vision.to_corners(output.pred_boxes[0])
        boxes = torch.stack((shares[:, ::2] * width, shares[:, 1::2] * height), -1).flatten(1)
        # These models learn to report each object once, so no box suppresses another.
        select = vision.SelectBoxes(_DETECTION_THRESHOLD, float("inf"), len(logits))
        return select(boxes, logits.softmax(-1)[:, :-1])

    return detect


def _stated_size(transformers: Any, location: str) -> Any:
    """Convolutional networks take any size, and state theirs only in the image processor."""
    try:
        fields, _ = transformers.ImageProcessingMixin.get_image_processor_dict(location)
    except OSError:
        return _DEFAULT_SIZE
    crop = fields.get("crop_size") if fields.get("do_center_crop", True) else None
    size = crop or fields.get("size") or _DEFAULT_SIZE
    if not isinstance(size, dict):
        return size
    if "height" in size:
        return size["height"], size["width"]
    return size.get("shortest_edge", _DEFAULT_SIZE)


def _example(config: Any, size: Any) -> torch.Tensor:
    height, width = (size, size) if isinstance(size, int) else size
    shape = (1, getattr(config, "num_channels", 3), height, width)
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def _takes(model: Any, example: torch.Tensor) -> bool:
    try:
        with torch.no_grad():
            model(example)
    except (ValueError, RuntimeError):
        return False
    return True


def _in_processors_size(model: Any, processor: Any, example: torch.Tensor) -> torch.Tensor:
    """A configuration may state the size of pretraining, as DINOv2's does."""
    picture = vision.Preprocess.example()
    wide, tall = (processors.pixel_values(processor, x) for x in (picture, picture[:, :50]))
    if wide.shape != example.shape and not _takes(model, wide):
        raise UsageError(f"it gives {list(wide.shape)}, and the model takes {list(example.shape)}")
    return wide if wide.shape == tall.shape else example


def _photograph_example(processor: Any, example: torch.Tensor) -> torch.Tensor:
    """Quantized builds are judged on the example, and noise would misjudge them."""
    picture = vision.photograph(*example.shape[2:])
    values = processors.pixel_values(processor, picture, do_resize=False)
    return values if values.shape == example.shape else example


def source(transformers: Any, location: str, model: Any, label: str) -> Source:
    """The model gets its method if its processor can be followed."""
    config = getattr(model.config, "vision_config", model.config)
    detects = model.config.model_type in DETECTORS
    name = "detect" if detects else "classify"
    configured = getattr(config, "image_size", None)
    example = _example(config, configured or _stated_size(transformers, location))
    try:
        processor = processors.read(transformers, location)
        if processor is None:
            return Source(model, (example,))
        if not detects:  # a detector's processor gives each picture a size of its own
            example = _in_processors_size(model, processor, example) if configured else example
            example = _photograph_example(processor, example)
        preprocess = processors.as_module(processor, may_vary=detects)
    except Exception as error:  # whatever a processor raises, the network itself still compiles
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        warnings.warn(
            f"{label} has no {name} method, as its image processor cannot be followed: {reason}",
            stacklevel=2,
        )
        return Source(model, (example,))
    setattr(model, name, (_detector if detects else _classifier)(model, preprocess))
    method = Method((vision.Preprocess.example(),), dynamic_shapes=(vision.Preprocess.sizes(),))
    return Source(model, (example,), methods={name: method})

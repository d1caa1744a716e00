"""Full-size models of torchvision and timm. Both load only when a model is built."""

import importlib
from collections.abc import Callable
from typing import Any

from torch import nn

from conformance.models.architecture import Architecture
from conformance.models.vision import images


def _torchvision(name: str, **options: Any) -> Callable[[], nn.Module]:
    return lambda: importlib.import_module("torchvision.models").get_model(name, **options)


def _timm(checkpoint: str) -> Any:
    return importlib.import_module("timm").create_model(f"hf-hub:{checkpoint}", pretrained=True)


_IMAGES = images((224, 224), name="x")
_DEEPLAB = _torchvision("deeplabv3_mobilenet_v3_large", weights_backbone=None, aux_loss=True)
_TORCHVISION = (
    ("MobileNetV3", "classification", _torchvision("mobilenet_v3_large")),
    ("EfficientNet", "classification", _torchvision("efficientnet_b0")),
    ("ConvNeXt", "classification", _torchvision("convnext_tiny")),
    ("DeepLabV3", "segmentation", _DEEPLAB),
)
ARCHITECTURES = (
    *(
        Architecture(f"{name} (torchvision)", task, make, _IMAGES)
        for name, task, make in _TORCHVISION
    ),
    Architecture("ResNet (timm)", "classification", None, _IMAGES, "timm/resnet18.a1_in1k", _timm),
)

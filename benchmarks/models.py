"""The four models that are measured, and tested against eager."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers


@dataclass(frozen=True)
class Case:
    model: torch.nn.Module
    args: tuple[torch.Tensor, ...]
    dynamic_shapes: Any = None


def _noise(count: int = 1) -> torch.Tensor:
    return torch.randn(count, 3, 224, 224)


def _classifier(identifier: str) -> Case:
    model = transformers.AutoModelForImageClassification.from_pretrained(identifier)
    return Case(model.eval(), (_noise(),))


def mobilenet_v2() -> Case:
    """Seeded random weights. Uncalibrated, its batch norms would shrink the output to 1e-21."""
    torch.manual_seed(0)
    config = transformers.MobileNetV2Config(num_labels=1000)
    model = transformers.MobileNetV2ForImageClassification(config)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
            torch.nn.init.uniform_(module.weight, 0.5, 1.5)
            torch.nn.init.uniform_(module.bias, 0, 1)
    with torch.no_grad():
        model.train()(_noise(4))
    return Case(model.eval(), (_noise(),))


def minilm() -> Case:
    """128 tokens, of which the last 28 are padding; compiled for any length."""
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    ids, mask = torch.randint(1000, 30000, (1, 128)), (torch.arange(128) < 100).long()[None]
    length = {1: torch.export.Dim("n", min=1, max=512)}
    return Case(model.eval(), (ids, mask), (length, length))


CASES: dict[str, Callable[[], Case]] = {
    "MobileNetV2": mobilenet_v2,
    "ResNet-50": lambda: _classifier("microsoft/resnet-50"),
    "MiniLM": minilm,
    "ViT-B/16": lambda: _classifier("google/vit-base-patch16-224"),
}

"""Image models. The photograph is scikit-image's "chelsea", by Stefan van der Walt (CC0)."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from skimage import data
from torch import nn

from conformance.models.architecture import (
    ENCODER,
    ENCODER_AND_DECODER,
    Architecture,
    Calls,
    Inputs,
    Transformers,
)

Size = tuple[int, int]
_MEAN, _DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def photograph(size: Size) -> torch.Tensor:
    pixels = torch.from_numpy(data.chelsea()).permute(2, 0, 1)[None] / 255
    resized = F.interpolate(pixels, size, mode="bilinear", antialias=True)
    normalised: torch.Tensor = (resized - _MEAN) / _DEVIATION
    return normalised.contiguous()


def images(
    small: Size, full: Size = (224, 224), name: str = "pixel_values"
) -> Callable[[Any, str | None], Calls]:
    def calls(_model: Any, checkpoint: str | None) -> Calls:
        size = full if checkpoint else small
        traced, noise = torch.randn(2, 1, 3, *size)
        text = f"photograph, {size[0]} x {size[1]}"
        return Calls({name: traced}, [{name: photograph(size)}, {name: noise}], text)

    return calls


def _padded_images(_model: Any, checkpoint: str | None) -> Calls:
    height, width = (320, 544) if checkpoint else (48, 80)

    def padded(pixels: torch.Tensor) -> Inputs:
        spare = (0, width - pixels.shape[-1])
        mask = torch.ones_like(pixels[:, 0], dtype=torch.int64)
        return {"pixel_values": F.pad(pixels, spare), "pixel_mask": F.pad(mask, spare)}

    traced = padded(torch.randn(1, 3, height, width // 2))
    others = [padded(photograph((height, height * 3 // 2))), padded(photograph((height, width)))]
    return Calls(traced, others, f"photograph, padded to {height} x {width}")


def _images_and_captions(model: Any, _checkpoint: str | None) -> Calls:
    def inputs(pixels: torch.Tensor, used: int) -> Inputs:
        ids = torch.randint(3, model.config.text_config.vocab_size, (3, 9))
        ids[:, -1] = model.config.text_config.eos_token_id
        mask = (torch.arange(9) >= 9 - used) | (torch.arange(9) == 0)
        return {
            "pixel_values": pixels,
            "input_ids": ids,
            "attention_mask": mask.long().repeat(3, 1),
        }

    traced = inputs(torch.randn(1, 3, 32, 32), 7)
    return Calls(traced, [inputs(photograph((32, 32)), 3)], "photograph, 32 x 32; 3 captions")


def _convolutions(before: int, after: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(before, after, 3, padding=1, bias=False), nn.BatchNorm2d(after), nn.ReLU()),
        *(nn.Conv2d(after, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU()),
    )


class UNet(nn.Module):
    """Takes any size: what pooling drops from an odd side is padded back on the way up."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(_convolutions(*pair) for pair in ((3, 8), (8, 16), (16, 32)))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, stride=2) for n in (16, 8))
        self.up = nn.ModuleList(_convolutions(2 * n, n) for n in (16, 8))
        self.head = nn.Conv2d(8, 3, 1)

    def forward(self, pixel_values: torch.Tensor) -> Any:
        levels = [self.down[0](pixel_values)]
        for block in self.down[1:]:
            levels.append(block(F.max_pool2d(levels[-1], 2)))
        x = levels.pop()
        for grow, block in zip(self.grow, self.up, strict=True):
            skipped, x = levels.pop(), grow(x)
            x = F.pad(x, (0, skipped.shape[3] - x.shape[3], 0, skipped.shape[2] - x.shape[2]))
            x = block(torch.cat([skipped, x], 1))
        return self.head(x)


_CLASSES = {"num_labels": 10}
_STAGES = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 2]}
_PATCHES = {**ENCODER, "image_size": 32, "patch_size": 8}
_RESNET = Transformers("ResNetForImageClassification", _STAGES | _CLASSES)
_MOBILENET = Transformers(
    "MobileNetV2ForImageClassification", {"depth_multiplier": 0.25, **_CLASSES}
)
_REGNET = Transformers("RegNetForImageClassification", {"groups_width": 8, **_STAGES, **_CLASSES})
_CONVNEXT = Transformers(
    "ConvNextV2ForImageClassification",
    {"num_stages": 2, "hidden_sizes": [12, 24], "depths": [1, 1], **_CLASSES},
)
_VIT = Transformers("ViTForImageClassification", _PATCHES | _CLASSES)
_SWIN = Transformers(
    "SwinForImageClassification",
    {"image_size": 32, "embed_dim": 12, "depths": [2, 1], "num_heads": [2, 4], "window_size": 4}
    | _CLASSES,
)
_DINO = Transformers("Dinov2Model", _PATCHES)
_CLIP = Transformers(
    "CLIPModel",
    {
        "vision_config": _PATCHES | {"num_hidden_layers": 1},
        "text_config": ENCODER
        | {"num_hidden_layers": 1, "vocab_size": 99, "bos_token_id": 0, "eos_token_id": 1},
        "projection_dim": 16,
    },
)
_DETR = Transformers(
    "DetrForObjectDetection",
    {
        "backbone_config": transformers.ResNetConfig(
            embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1]
        ),
        "num_queries": 7,
        **ENCODER_AND_DECODER,
        **_CLASSES,
    },
)
_YOLOS = Transformers(
    "YolosForObjectDetection",
    {**_PATCHES, "image_size": [32, 32], "num_detection_tokens": 7, **_CLASSES},
)
_SEGFORMER = Transformers(
    "SegformerForSemanticSegmentation",
    {
        "num_encoder_blocks": 2,
        "depths": [1, 1],
        "sr_ratios": [2, 1],
        "hidden_sizes": [16, 32],
        "patch_sizes": [7, 3],
        "strides": [4, 2],
        "num_attention_heads": [1, 2],
        "mlp_ratios": [2, 2],
        "decoder_hidden_size": 24,
        **_CLASSES,
    },
)

_SQUARE, _ODD = images((32, 32)), images((45, 61))
ARCHITECTURES = (
    _RESNET.entry("ResNet", "classification", _ODD, "microsoft/resnet-50"),
    _MOBILENET.entry("MobileNetV2", "classification", images((96, 96))),
    _REGNET.entry("RegNet", "classification", _ODD),
    _CONVNEXT.entry("ConvNeXt V2", "classification", _ODD),
    _VIT.entry("ViT", "classification", _SQUARE, "google/vit-base-patch16-224"),
    _SWIN.entry("Swin", "classification", _SQUARE, "microsoft/swin-tiny-patch4-window7-224"),
    _DINO.entry("DINOv2", "image features", images((40, 56)), "facebook/dinov2-small"),
    _CLIP.entry("CLIP", "image features", _images_and_captions),
    _DETR.entry("DETR", "detection", _padded_images, "facebook/detr-resnet-50"),
    _YOLOS.entry("YOLOS", "detection", images((40, 56))),
    Architecture("U-Net", "segmentation", UNet, _ODD),
    _SEGFORMER.entry("SegFormer", "segmentation", _ODD),
)

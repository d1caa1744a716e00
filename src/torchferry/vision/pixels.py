"""From a picture's bytes to a model's input. In eager, Pillow does the resizing."""

import math
from collections.abc import Sequence
from importlib import resources

import numpy as np
import torch
from PIL import Image, ImageOps

from torchferry.errors import UsageError
from torchferry.vision.arguments import height_and_width, positive

FILTERS = ("bilinear", "bicubic", "lanczos")
_EXAMPLE_SHAPE = (97, 131, 3)


@torch.library.custom_op("torchferry::resize_pixels", mutates_args=())
def _resize_pixels(
    pixels: torch.Tensor, size: list[int], crop: list[int], mode: str, ignores_alpha: bool
) -> torch.Tensor:
    """`size` is the height and width, or the shorter side alone."""
    picture = Image.fromarray(pixels.numpy())
    if picture.mode == "RGBA" and not ignores_alpha:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    sides = pixels.shape[:2]
    height, width = size if len(size) == 2 else (size[0] * side // min(sides) for side in sides)
    top, left = (height - crop[0]) // 2, (width - crop[1]) // 2
    kind = Image.Resampling[mode.upper()]

    def across(old: Image.Image) -> Image.Image:
        return old.resize((width, old.height), kind).crop((left, 0, left + crop[1], old.height))

    def down(old: Image.Image) -> Image.Image:
        return old.resize((old.width, height), kind).crop((0, top, old.width, top + crop[0]))

    # Pillow's own two passes, in its order. Cropping after each keeps a thin picture small.
    is_tall = picture.height - height > max(2 * (picture.width - width), 0)
    picture = picture.convert("RGB")
    picture = across(down(picture)) if is_tall else down(across(picture))
    return torch.from_numpy(np.array(picture))


@_resize_pixels.register_fake
def _(pixels: torch.Tensor, size: list[int], crop: list[int], *options: object) -> torch.Tensor:
    return pixels.new_empty((*crop, 3))


def _per_channel(name: str, numbers: float | Sequence[float]) -> tuple[float, ...]:
    found = np.asarray(numbers).reshape(-1)
    if found.dtype.kind not in "iuf" or len(found) not in (1, 3) or not np.isfinite(found).all():
        raise UsageError(f"{name} must be a finite number, or three of them, not {numbers!r}")
    return tuple(map(float, np.broadcast_to(found, 3)))


class Preprocess(torch.nn.Module):
    """From uint8 [height, width, 3 or 4] to float32 [1, 3, crop height, crop width].

    Resizes the shorter side to `size`, or the picture to `size=(height, width)`, crops the centre,
    and gives (level * scale - mean) / std. Transparent pixels are laid over white.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        crop: int | Sequence[int] | None = None,
        *,
        resample: str = "bilinear",
        mean: float | Sequence[float] = 0.0,
        std: float | Sequence[float] = 1.0,
        scale: float = 1 / 255,
        ignore_alpha: bool = False,
    ) -> None:
        super().__init__()
        least = height_and_width("size", size)
        self.size = least if isinstance(size, Sequence) else least[:1]
        self.crop = least if crop is None else height_and_width("crop", crop)
        if self.crop[0] > least[0] or self.crop[1] > least[1]:
            raise UsageError(f"crop={crop!r} does not fit within size={size!r}")
        if resample not in FILTERS:
            raise UsageError(f"resample must be one of {', '.join(FILTERS)}, not {resample!r}")
        self.mean, self.std = _per_channel("mean", mean), _per_channel("std", std)
        if 0 in self.std:
            raise UsageError("std must not be 0")
        if not isinstance(scale, int | float) or not math.isfinite(scale):
            raise UsageError(f"scale must be a finite number, not {scale!r}")
        self.resample, self.scale, self.ignore_alpha = resample, scale, ignore_alpha

    def resize(self, pixels: torch.Tensor, size: Sequence[int] | None = None) -> torch.Tensor:
        """The bytes after resizing and cropping, as [crop height, crop width, 3].

        With `size`, a height and a width that may be dynamic, it is stretched to that instead.
        """
        if pixels.dtype != torch.uint8 or pixels.dim() != 3 or not 3 <= pixels.shape[2] <= 4:
            raise UsageError(
                "pixels must be uint8 [height, width, 3 or 4], "
                f"not {pixels.dtype} {list(pixels.shape)}"
            )
        options = list(size or self.size), list(size or self.crop), self.resample, self.ignore_alpha
        resized: torch.Tensor = _resize_pixels(pixels, *options)
        return resized

    def forward(self, pixels: torch.Tensor, size: Sequence[int] | None = None) -> torch.Tensor:
        levels = (self.resize(pixels, size).double() * self.scale).float()
        values = (levels - levels.new_tensor(self.mean)) / levels.new_tensor(self.std)
        return values.permute(2, 0, 1).contiguous()[None]

    @staticmethod
    def example() -> torch.Tensor:
        """A picture to trace with: coloured blocks under noise."""
        generator = torch.Generator().manual_seed(0)
        rows, columns, _ = map(torch.arange, _EXAMPLE_SHAPE)
        blocks = torch.randint(192, (7, 9, 3), generator=generator)[rows // 16][:, columns // 16]
        return (blocks + torch.randint(64, _EXAMPLE_SHAPE, generator=generator)).to(torch.uint8)

    @staticmethod
    def sizes(longest_side: int = 4096) -> dict[int, torch.export.Dim]:
        """The entry of `dynamic_shapes` for RGB or RGBA pixels of any size up to a bound."""
        if positive("longest_side", longest_side) < max(_EXAMPLE_SHAPE):
            raise UsageError(f"longest_side must be at least {max(_EXAMPLE_SHAPE)}")
        return {
            0: torch.export.Dim("height", min=1, max=longest_side),
            1: torch.export.Dim("width", min=1, max=longest_side),
            2: torch.export.Dim("channels", min=3, max=4),
        }


def photograph(height: int | None = None, width: int | None = None) -> torch.Tensor:
    """A cat, as uint8 [300, 451, 3], or scaled and cropped to the size given.

    cat.jpg is scikit-image's "chelsea", by Stefan van der Walt, who released it under CC0.
    """
    with (resources.files(__package__) / "cat.jpg").open("rb") as file:
        picture = Image.open(file).convert("RGB")
    size = width or picture.width, height or picture.height
    return torch.from_numpy(np.array(ImageOps.fit(picture, size)))

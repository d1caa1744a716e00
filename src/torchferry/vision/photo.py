"""A natural picture, for whatever noise would misjudge.

cat.jpg is scikit-image's "chelsea", by Stefan van der Walt, who released it under CC0.
"""

from importlib import resources

import numpy as np
import torch
from PIL import Image, ImageOps


def photograph(height: int | None = None, width: int | None = None) -> torch.Tensor:
    """A cat, as uint8 [300, 451, 3], or scaled and cropped to the size given."""
    with (resources.files(__package__) / "cat.jpg").open("rb") as file:
        picture = Image.open(file).convert("RGB")
    size = width or picture.width, height or picture.height
    return torch.from_numpy(np.array(ImageOps.fit(picture, size)))

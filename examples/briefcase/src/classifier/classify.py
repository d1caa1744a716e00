"""From a picture to its most likely labels, with Pillow and the generated wheel."""

import heapq
import math

import ferry_resnet
from PIL import Image, ImageOps

# How microsoft/resnet-50 expects its pictures.
SHORTER_SIDE, CROP = 256, 224
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Classifier:
    def __init__(self) -> None:
        self._model = ferry_resnet.load()

    def classify(self, picture: Image.Image, count: int = 3) -> list[tuple[str, float]]:
        """The `count` most likely labels, each with its probability."""
        (logits,) = self._model(to_pixels(picture)).tolist()
        largest = max(logits)
        odds = [math.exp(logit - largest) for logit in logits]
        best = heapq.nlargest(count, range(len(odds)), key=odds.__getitem__)
        return [(self._model.labels[index], odds[index] / sum(odds)) for index in best]


def to_pixels(picture: Image.Image) -> ferry_resnet.Tensor:
    """Resize, crop the centre and normalise, one colour plane after another."""
    upright = ImageOps.exif_transpose(picture).convert("RGB")
    width, height = (side * SHORTER_SIDE // min(upright.size) for side in upright.size)
    left, top = (width - CROP) // 2, (height - CROP) // 2
    resized = upright.resize((width, height), Image.Resampling.BICUBIC)
    bands = resized.crop((left, top, left + CROP, top + CROP)).split()
    planes = b"".join(map(_normalised, bands, MEAN, DEVIATION))
    return ferry_resnet.Tensor(planes, (1, 3, CROP, CROP), "float32")


def _normalised(band: Image.Image, mean: float, deviation: float) -> bytes:
    return band.convert("F").point(lambda level: (level / 255 - mean) / deviation).tobytes()

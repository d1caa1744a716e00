"""From a picture to its most likely labels. The wheel resizes, crops and normalises it."""

import ferry_resnet
from PIL import Image, ImageOps

LONGEST_SIDE = 4096


class Classifier:
    def __init__(self) -> None:
        self._model = ferry_resnet.load()

    def classify(self, picture: Image.Image, count: int = 3) -> list[tuple[str, float]]:
        """The `count` most likely labels, five at most, each with its probability."""
        upright = ImageOps.exif_transpose(picture).convert("RGB")
        upright.thumbnail((LONGEST_SIDE, LONGEST_SIDE))  # shrinks only what the model would refuse
        probabilities, classes = self._model.classify(upright)
        labels = [self._model.labels[index] for index in classes.tolist()]
        return list(zip(labels, probabilities.tolist(), strict=True))[:count]

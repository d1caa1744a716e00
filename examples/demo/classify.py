"""Classify a 224 x 224 PPM file with the resnet_50 wheel and the standard library alone."""

import importlib.util
import math
import sys
import time
from pathlib import Path

import resnet_50

SIDE = 224
# The normalisation that the model was trained with, for red, green and blue.
MEAN = (0.485, 0.456, 0.406)
DEVIATION = (0.229, 0.224, 0.225)


def read_pixels(path):
    """The picture as nested lists of shape [1, 3, SIDE, SIDE]."""
    data = Path(path).read_bytes()
    if data.split(maxsplit=4)[:4] != f"P6 {SIDE} {SIDE} 255".encode().split():
        sys.exit(f"{path} is not a binary PPM file of {SIDE} x {SIDE} pixels")
    rgb = data[-3 * SIDE * SIDE :]
    planes = []
    for channel in range(3):
        values = [(byte / 255 - MEAN[channel]) / DEVIATION[channel] for byte in rgb[channel::3]]
        planes.append([values[row * SIDE : (row + 1) * SIDE] for row in range(SIDE)])
    return [planes]


def main(path):
    pixels = read_pixels(path)
    with resnet_50.load() as model:
        start = time.perf_counter()
        logits = model(pixels).tolist()[0]
        seconds = time.perf_counter() - start

    largest = max(logits)
    weights = [math.exp(logit - largest) for logit in logits]
    for index in sorted(range(len(logits)), key=logits.__getitem__, reverse=True)[:3]:
        print(f"{weights[index] / sum(weights):6.1%}  {model.labels[index]}")
    absent = [name for name in ("torch", "numpy") if importlib.util.find_spec(name) is None]
    print(f"First call: {seconds * 1000:.0f} ms. Not installed: {', '.join(absent) or '-'}.")


if __name__ == "__main__":
    main(sys.argv[1])

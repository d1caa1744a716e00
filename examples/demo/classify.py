"""Classify a PPM file of any size with the resnet_50 wheel and the standard library alone."""

import importlib.util
import re
import sys
import time
from pathlib import Path

import resnet_50


def read_pixels(path):
    data = Path(path).read_bytes()
    header = re.match(rb"P6\s+(\d+)\s+(\d+)\s+255\s", data)
    if not header:
        sys.exit(f"{path} is not a binary PPM file with 8 bits to a channel")
    width, height = map(int, header.groups())
    return resnet_50.Tensor(data[header.end() :], (height, width, 3), "uint8")


def main(path):
    pixels = read_pixels(path)
    with resnet_50.load() as model:
        start = time.perf_counter()
        probabilities, classes = model.classify(pixels)
        seconds = time.perf_counter() - start

    for probability, index in zip(probabilities.tolist()[:3], classes.tolist()):  # noqa: B905
        print(f"{probability:6.1%}  {model.labels[index]}")
    absent = [name for name in ("torch", "numpy") if importlib.util.find_spec(name) is None]
    print(f"First call: {seconds * 1000:.0f} ms. Not installed: {', '.join(absent) or '-'}.")


if __name__ == "__main__":
    main(sys.argv[1])

"""Prints the bytes by which loading and running a library raises a bare Python's peak memory.

Arguments: LIBRARY NAME WEIGHTS DTYPE:SHAPE:FILE... Linux only.
"""

import sys
from pathlib import Path

from memory import status_bytes

from torchferry.bindings.python.native import NativeLibrary
from torchferry.bindings.python.tensor import Tensor


def main(library: str, name: str, weights: str, *specs: str) -> None:
    before = status_bytes("VmRSS")
    inputs = [
        Tensor(Path(file).read_bytes(), [int(size) for size in shape.split(",")], dtype)
        for dtype, shape, file in (spec.split(":", 2) for spec in specs)
    ]
    session = NativeLibrary(library, name).open_model(weights or None).session(threads=2)
    for _ in range(3):
        session.run("forward", inputs)
    print(status_bytes("VmHWM") - before)


if __name__ == "__main__":
    main(*sys.argv[1:])

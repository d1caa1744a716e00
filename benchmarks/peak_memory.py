"""Prints the bytes by which loading and running a library raises a bare Python's peak memory.

Arguments: LIBRARY NAME WEIGHTS DTYPE:SHAPE:FILE... Linux only.
"""

import re
import sys
from pathlib import Path

from torchferry.runtime.binding import NativeLibrary
from torchferry.runtime.tensor import Tensor


def status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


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

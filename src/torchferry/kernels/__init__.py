"""The kernels that generated code calls. `library` lists them, and c/ has what they share.

Each has a folder with its C module and a selector, which says when it applies and how it is called.
"""

from pathlib import Path

from torchferry.kernels import tiling
from torchferry.kernels.isa import ISAS
from torchferry.kernels.microkernels import microkernel_unit
from torchferry.runtime import RUNTIME
from torchferry.runtime.modules import CModule, c_files

_FOLDER = Path(__file__).parent / "c"

INTERFACE = CModule(
    "kernel_interface", [_FOLDER / "kernels.h"], {"tiling.h": tiling.header()}, needs=[RUNTIME]
)
"""The structures and functions that every kernel library implements."""
DRIVERS = CModule(
    "kernel_drivers",
    c_files(_FOLDER, without=["kernels.h"]),
    {f"microkernels_{isa.name}.c": microkernel_unit(isa) for isa in ISAS},
    needs=[INTERFACE],
)
"""What the tuned kernels share: blocking, threading, and each instruction set's microkernels."""

"""Products of 8-bit weights and activations. Only a library that has one gets these files."""

from pathlib import Path

from torchferry import kernels
from torchferry.kernels import reference
from torchferry.quant.int8.dots import DOTS
from torchferry.quant.int8.tiles import int8_unit
from torchferry.runtime.modules import CModule, c_files

_FOLDER = Path(__file__).parent

INTERFACE = CModule("int8_interface", [_FOLDER / "int8.h"], needs=[kernels.INTERFACE])
MODULE = CModule(
    "int8",
    c_files(_FOLDER, without=["int8.h", "reference_int8.c"]),
    {f"int8_{dot.name}.c": int8_unit(dot) for dot in DOTS},
    needs=[INTERFACE, kernels.DRIVERS],
)
REFERENCE = CModule(
    "reference_int8", [_FOLDER / "reference_int8.c"], needs=[INTERFACE, reference.MODULE]
)

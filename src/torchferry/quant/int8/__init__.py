"""8-bit weights with a scale for each output channel, and inputs that are quantized by rows."""

from pathlib import Path

from torchferry import kernels
from torchferry.kernels import matmul, reference
from torchferry.quant.format import (
    EIGHT_BIT_LIMITS,
    LEAST_DEPTH,
    InputFormat,
    Kernels,
    Kind,
    Layer,
    WeightFormat,
)
from torchferry.quant.int8 import packing
from torchferry.quant.int8.dots import DOTS
from torchferry.quant.int8.tiles import int8_unit
from torchferry.runtime.modules import CModule, c_files

_FOLDER = Path(__file__).parent

INTERFACE = CModule("int8_interface", [_FOLDER / "int8.h"], needs=[kernels.INTERFACE])
MODULE = CModule(
    "int8",
    c_files(_FOLDER, without=["int8.h", "reference_int8.c"]),
    {f"int8_{dot.name}.c": int8_unit(dot) for dot in DOTS},
    needs=[INTERFACE, matmul.MODULE],
    header="int8.h",
)
REFERENCE = CModule(
    "reference_int8",
    [_FOLDER / "reference_int8.c"],
    needs=[INTERFACE, reference.MODULE],
    header="int8.h",
)


def _takes(layer: Layer) -> bool:
    fits = LEAST_DEPTH <= layer.depth <= packing.MOST_TERMS // layer.taps
    return fits and layer.kind is not Kind.EMBEDDING


INT8 = WeightFormat(
    name="int8",
    bytes_per_weight=1.5,
    limits=EIGHT_BIT_LIMITS,
    pack=packing.pack,
    dequantize=packing.dequantize,
    layout=packing.LAYOUT,
    takes=_takes,
    kernels=Kernels(
        family="int8",
        variants=DOTS,
        tuned=MODULE,
        reference=REFERENCE,
        folder=_FOLDER,
        label="int8",
        matmul="int8_matmul",
        reads_scales=False,
        input=InputFormat(round_trip=packing.input_round_trip, words=packing.input_words),
    ),
)

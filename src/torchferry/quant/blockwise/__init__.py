"""Products of 8-bit or 4-bit weights with inputs that are quantized in blocks.

Only a library that has one gets these files.
"""

from dataclasses import dataclass
from pathlib import Path

from torchferry import kernels
from torchferry.kernels import reference
from torchferry.kernels.isa import AVX2, NEON, NEON32, PORTABLE, Isa
from torchferry.quant.int8.dots import VNNI, neon_with
from torchferry.runtime.modules import CModule, c_files

_FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Multiplier:
    """One way to multiply bytes."""

    name: str
    isa: Isa
    header: str
    feature: str = "0"

    def unit(self) -> str:
        lines = [
            f"#define WITH_{self.name.upper()}",
            '#include "blockwise.h"',
            f'#include "blockwise_{self.header}.h"',
            '#include "blockwise_tile.h"',
            f"const tf_blockwise_kernels tf_blockwise_{self.name} =",
            "    {quantize, multiply, multiply_row, PANELS};\n",
        ]
        return self.isa.vector_unit("\n".join(lines))


MULTIPLIERS = (
    Multiplier("vnni", VNNI, "x86", "TF_VNNI"),
    Multiplier("avx2", AVX2, "x86"),
    Multiplier("i8mm", neon_with("i8mm"), "arm", "TF_I8MM | TF_DOTPROD"),
    Multiplier("dotprod", neon_with("dotprod"), "arm", "TF_DOTPROD"),
    Multiplier("neon", NEON, "arm"),
    Multiplier("neon32", NEON32, "arm"),
    Multiplier("portable", PORTABLE, "portable"),
)
"""The fastest first."""

INTERFACE = CModule("blockwise_interface", [_FOLDER / "blockwise.h"], needs=[kernels.INTERFACE])
MODULE = CModule(
    "blockwise",
    c_files(_FOLDER, without=["blockwise.h", "reference_blockwise.c"]),
    {f"blockwise_{one.name}.c": one.unit() for one in MULTIPLIERS},
    needs=[INTERFACE, kernels.DRIVERS],
)
REFERENCE = CModule(
    "reference_blockwise", [_FOLDER / "reference_blockwise.c"], needs=[INTERFACE, reference.MODULE]
)

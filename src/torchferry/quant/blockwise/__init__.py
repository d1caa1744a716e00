"""8-bit or 4-bit weights, and inputs, with a scale for each block, as language models need."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from torchferry import kernels
from torchferry.kernels import reference
from torchferry.kernels.isa import AVX2, NEON, NEON32, PORTABLE, Isa
from torchferry.quant.blockwise import packing
from torchferry.quant.format import EIGHT_BIT_LIMITS, InputFormat, Kernels, Limits, WeightFormat
from torchferry.quant.int8.dots import VNNI, neon_with
from torchferry.runtime.modules import CModule, c_files

_FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class DotProduct:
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


DOT_PRODUCTS = (
    DotProduct("vnni", VNNI, "x86", "TF_VNNI"),
    DotProduct("avx2", AVX2, "x86"),
    DotProduct("i8mm", neon_with("i8mm"), "arm", "TF_I8MM | TF_DOTPROD"),
    DotProduct("dotprod", neon_with("dotprod"), "arm", "TF_DOTPROD"),
    DotProduct("neon", NEON, "arm"),
    DotProduct("neon32", NEON32, "arm"),
    DotProduct("portable", PORTABLE, "portable"),
)
"""The fastest first."""

INTERFACE = CModule("blockwise_interface", [_FOLDER / "blockwise.h"], needs=[kernels.INTERFACE])
MODULE = CModule(
    "blockwise",
    c_files(_FOLDER, without=["blockwise.h", "reference_blockwise.c"]),
    {f"blockwise_{one.name}.c": one.unit() for one in DOT_PRODUCTS},
    needs=[INTERFACE, kernels.DRIVERS],
    header="blockwise.h",
)
REFERENCE = CModule(
    "reference_blockwise",
    [_FOLDER / "reference_blockwise.c"],
    needs=[INTERFACE, reference.MODULE],
    header="blockwise.h",
)


def _format(
    name: str, bits: int, limits: Limits, for_sensitive_layers: WeightFormat | None = None
) -> WeightFormat:
    input = InputFormat(
        round_trip=lambda rows, _taps: packing.input_round_trip(rows, bits),
        words=packing.input_words,
        function="quantize_blocks",
        block=packing.DEPTH,
    )
    kernels = Kernels(
        family="blockwise",
        variants=DOT_PRODUCTS,
        tuned=MODULE,
        reference=REFERENCE,
        folder=_FOLDER,
        label=f"blockwise int{bits}",
        matmul="blockwise_matmul",
        constants={"bits": bits},
        input=input,
    )
    return WeightFormat(
        name=name,
        llm_name=f"int{bits}",
        bytes_per_weight=1.5,  # embeddings have 8 bits in both
        limits=limits,
        pack=partial(packing.pack, bits=bits),
        dequantize=partial(packing.dequantize, bits=bits),
        layout=f"int{bits}-blocks",
        kernels=kernels,
        for_sensitive_layers=for_sensitive_layers,
    )


_FOUR_BIT_LIMITS = Limits(0.4, part=0.9, layers=(0.25, 0.14, 0.1), usual=0.07, slack=1e-2)
INT8_BLOCKS = _format("int8-blocks", 8, EIGHT_BIT_LIMITS)
INT4 = _format("int4", 4, _FOUR_BIT_LIMITS, INT8_BLOCKS)

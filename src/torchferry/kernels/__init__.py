"""The tuned kernels: hand-written drivers, generated microkernels and weight packing."""

from pathlib import Path

from torchferry.kernels import tiling
from torchferry.kernels.isa import ISAS
from torchferry.kernels.microkernels import microkernel_unit

C_FOLDER = Path(__file__).parent / "c"


def c_sources() -> dict[str, str]:
    """Every file of the kernel library, by name. None depends on the model."""
    sources = {path.name: path.read_text("utf-8") for path in sorted(C_FOLDER.glob("*.[ch]"))}
    sources["tiling.h"] = tiling.header()
    for isa in ISAS:
        sources[f"microkernels_{isa.name}.c"] = microkernel_unit(isa)
    return sources

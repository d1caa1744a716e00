"""Weight formats: each has a folder here, and a row in `FORMATS`."""

from torchferry.quant.blockwise import INT4, INT8_BLOCKS
from torchferry.quant.format import Kernels, WeightFormat
from torchferry.quant.half import F16
from torchferry.quant.int8 import INT8

FORMATS = {format.name: format for format in (INT8, INT8_BLOCKS, INT4, F16)}


def kernels_of(name: str) -> Kernels:
    """For a node that names a format. One without kernels leaves no such node."""
    kernels = FORMATS[name].kernels
    assert kernels, name
    return kernels


def llm_formats() -> dict[str, WeightFormat]:
    """Those that `compile_llm` takes, by its names for them."""
    return {format.llm_name: format for format in FORMATS.values() if format.llm_name}

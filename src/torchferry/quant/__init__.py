"""Weight formats: each has a folder here, and a row in `FORMATS`."""

from __future__ import annotations

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torchferry.quant.format import Kernels, WeightFormat

# Imported on first use: the command line lists the names before it loads NumPy.
FORMATS = {
    "int8": "torchferry.quant.int8:INT8",
    "int8-blocks": "torchferry.quant.blockwise:INT8_BLOCKS",
    "int4": "torchferry.quant.blockwise:INT4",
    "f16": "torchferry.quant.half:F16",
}


def format_named(name: str) -> WeightFormat:
    format: WeightFormat = pkgutil.resolve_name(FORMATS[name])
    return format


def kernels_of(name: str) -> Kernels:
    """For a node that names a format. One without kernels leaves no such node."""
    kernels = format_named(name).kernels
    assert kernels, name
    return kernels


def llm_formats() -> dict[str, WeightFormat]:
    """Those that `compile_llm` takes, by its names for them."""
    return {format.llm_name: format for format in map(format_named, FORMATS) if format.llm_name}

"""Products of 8-bit weights and activations. Only a library that has one gets these files."""

from pathlib import Path

from torchferry.quant.int8.dots import DOTS
from torchferry.quant.int8.tiles import int8_unit

_FOLDER = Path(__file__).parent


def c_sources() -> dict[str, str]:
    sources = {path.name: path.read_text("utf-8") for path in sorted(_FOLDER.glob("*.[ch]"))}
    return sources | {f"int8_{dot.name}.c": int8_unit(dot) for dot in DOTS}

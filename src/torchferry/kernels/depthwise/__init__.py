"""Depthwise convolutions whose tiles load each pixel once for all taps of a line, and their
fusion with the convolutions around them. Only a library that has one gets these files."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from torchferry.ir.nodes import Chain, Product
from torchferry.kernels import DRIVERS
from torchferry.kernels.isa import ISAS
from torchferry.kernels.tiling import BLOCK_ROWS, PANEL, SLIDING_PIXELS
from torchferry.runtime.modules import CModule, c_files

MODULE = CModule("sliding", c_files(Path(__file__).parent), needs=[DRIVERS], header="sliding.h")
_MOST_TAPS, _MOST_STEP = 7, 2
_WIDTHS = range(4, 9)
_STRIPE_PIXELS = 56
"""A chain takes at least this many pixels at once, so that weights are read for many rows."""


class Slide(NamedTuple):
    taps: int
    step: int
    width: int
    """Of a tile, in pixels."""

    @property
    def name(self) -> str:
        return f"tf_slide_{self.taps}_{self.step}_{self.width}"

    @property
    def function(self) -> str:
        return f"TF_OF_ISA({self.name})"


def slide_for(node: Product) -> Slide | None:
    if not node.window or not node.is_depthwise:
        return None
    taps, step, pixels = node.window.taps[1], node.window.step[1], node.shape[2].most
    if not step < taps <= _MOST_TAPS or step > _MOST_STEP or node.window.dilation[1] != 1:
        return None
    return Slide(taps, step, min(_WIDTHS, key=lambda w: (-(-pixels // w) * (w + taps), -w)))


def stripe_lines(node: Product) -> int:
    return -(-_STRIPE_PIXELS // max(node.shape[2].most, 1))


def scratch_bytes(node: Product | Chain) -> int:
    """As sliding.c lays it out: progress, pointers, the expanded lines and a stripe of outputs."""
    middle = node.depthwise if isinstance(node, Chain) else node
    window = middle.window
    assert window
    table = window.taps[0] * ((SLIDING_PIXELS + max(_WIDTHS)) * _MOST_STEP + _MOST_TAPS)
    if not isinstance(node, Chain):
        return 8 * table
    pointers = max(table, BLOCK_ROWS * (node.expand.taps if node.expand else 1))
    lines = stripe_lines(middle)
    ring = (lines - 1) * window.step[0] + (window.taps[0] - 1) * window.dilation[0] + 1
    pixels = ring * middle.input.shape[2].most + lines * middle.shape[2].most
    return 128 + 8 * pointers + 4 * pixels * (middle.shape[3].most + 2 * PANEL)


def module(slides: Iterable[Slide]) -> CModule:
    body = '#include "sliding_lanes.h"\n' + "".join(
        f"TF_TARGET void {slide.function}(const tf_slide *line) {{\n"
        f"    slide(line, {slide.taps}, {slide.step}, {slide.width});\n}}\n"
        for slide in sorted(slides)
    )
    return MODULE.plus({f"sliding_{isa.name}.c": isa.vector_unit(body) for isa in ISAS})

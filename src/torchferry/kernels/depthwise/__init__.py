"""Depthwise convolution: direct, by a sliding window, or chained with the convolutions around it.

A sliding tile loads each pixel once for a whole line of the filter.
"""

from dataclasses import replace
from pathlib import Path

from torchferry.ir.kernel import Kernel, Specialization
from torchferry.ir.nodes import Chain, Matmul, Node, Window
from torchferry.kernels import DRIVERS, matmul, reference
from torchferry.kernels.tiling import BLOCK_ROWS, PANEL, SLIDING_PIXELS
from torchferry.runtime.modules import CModule, c_files

_FOLDER = Path(__file__).parent
DIRECT = CModule("depthwise", [_FOLDER / "depthwise.c"], needs=[DRIVERS])
SLIDING = CModule(
    "sliding", c_files(_FOLDER, without=["depthwise.c"]), needs=[DRIVERS], header="sliding.h"
)

_MOST_KERNEL_WIDTH, _MOST_STRIDE = 7, 2
_TILE_WIDTHS = range(4, 9)
_STRIPE_PIXELS = 56
"""A chain takes at least this many pixels at once, so that weights are read for many rows."""
_LEAST_CHAIN_LINES = 14
"""Threads share a chain by lines, and a smaller image stays in the cache unchained."""
_MOST_CHAIN_BYTES = 1 << 21
_POINTWISE = Window((1, 1), (1, 1), (1, 1), (0, 0))


def select_direct(node: Node) -> Kernel | None:
    if not isinstance(node, Matmul) or not node.is_depthwise:
        return None
    scratch = matmul.scratch_bytes(node)
    return Kernel(
        "depthwise convolution", "depthwise", DIRECT, reference.MODULE, scratch_bytes=scratch
    )


def _pointer_count(window: Window) -> int:
    pixels = (SLIDING_PIXELS + max(_TILE_WIDTHS)) * _MOST_STRIDE + _MOST_KERNEL_WIDTH
    return window.kernel_size[0] * pixels


def sliding_kernel(size: int, stride: int, tile_width: int) -> Kernel:
    function = f"TF_OF_ISA(tf_slide_{size}_{stride}_{tile_width})"
    specialization = Specialization(
        "sliding_lanes.h",
        f"void {function}(const tf_slide *line)",
        f"slide(line, {size}, {stride}, {tile_width});",
    )
    return Kernel(
        "depthwise convolution",
        "sliding",
        SLIDING,
        arguments=[function],
        specialization=specialization,
    )


def select_sliding(node: Node) -> Kernel | None:
    if not isinstance(node, Matmul) or not node.window or not node.is_depthwise:
        return None
    window, pixels = node.window, node.shape[2].most
    size, stride = window.kernel_size[1], window.stride[1]
    if not stride < size <= _MOST_KERNEL_WIDTH or stride > _MOST_STRIDE or window.dilation[1] != 1:
        return None
    width = min(_TILE_WIDTHS, key=lambda w: (-(-pixels // w) * (w + size), -w))
    return replace(sliding_kernel(size, stride, width), scratch_bytes=8 * _pointer_count(window))


def can_expand(node: Matmul) -> bool:
    """Whether it can come first in a chain."""
    is_plain = node.kernel is not None and node.kernel.module is matmul.MODULE
    return is_plain and bool(node.window) and node.weights.shape[0] == 1


def can_project(node: Matmul, middle: Matmul) -> bool:
    """Whether it can come last in a chain."""
    return can_expand(node) and (node.window, node.shape[:3]) == (_POINTWISE, middle.shape[:3])


def _chain_scratch_bytes(node: Chain, stripe_lines: int) -> int:
    """As sliding.c lays it out: progress, pointers, the expanded lines and a stripe of outputs."""
    middle, window = node.depthwise, node.depthwise.window
    assert window
    pointers = max(_pointer_count(window), BLOCK_ROWS * (node.expand.taps if node.expand else 1))
    ring = (
        (stripe_lines - 1) * window.stride[0] + (window.kernel_size[0] - 1) * window.dilation[0] + 1
    )
    pixels = ring * middle.input.shape[2].most + stripe_lines * middle.shape[2].most
    return 128 + 8 * pointers + 4 * pixels * (middle.shape[3].most + 2 * PANEL)


def select_chain(node: Node) -> Kernel | None:
    if not isinstance(node, Chain):
        return None
    sliding, (_, height, width, _) = node.depthwise.kernel, node.depthwise.shape
    if not sliding or sliding.module is not SLIDING or height.most < _LEAST_CHAIN_LINES:
        return None
    stripe_lines = -(-_STRIPE_PIXELS // max(width.most, 1))
    kernel = Kernel(
        f"{'-'.join(node.stages)} chain",
        "chain",
        SLIDING,
        fields={"slide": sliding.arguments[0], "stripe_lines": stripe_lines},
        scratch_bytes=_chain_scratch_bytes(node, stripe_lines),
        specialization=sliding.specialization,
    )
    return kernel if kernel.scratch_bytes <= _MOST_CHAIN_BYTES else None

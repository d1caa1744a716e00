"""Winograd's F(4 x 4, 3 x 3). Only a library that has such a convolution gets these files."""

from pathlib import Path

import numpy as np

from torchferry.ir.kernel import Kernel
from torchferry.ir.nodes import Matmul, Node
from torchferry.ir.value import Array
from torchferry.kernels import matmul
from torchferry.kernels.isa import ISAS
from torchferry.kernels.tiling import PANEL, WINOGRAD_COLUMNS, WINOGRAD_DEPTH
from torchferry.runtime.modules import CModule, c_files

MODULE = CModule(
    "winograd",
    c_files(Path(__file__).parent),
    {f"winograd_{isa.name}.c": isa.vector_unit('#include "winograd_lanes.h"\n') for isa in ISAS},
    needs=[matmul.MODULE],
    header="winograd.h",
)
POINTS = 36
_FEW_VALUES = 16
_LEAST_TILES, _MOST_TILES = 16, 50
_SPREAD_INPUT_BYTES = 920_000


def _shares_channels(weights: Array) -> bool:
    """Whether a strip's filters agree on the channels that they read.

    An outlier that only a few of them see could not be told from outputs that are small by chance.
    """
    reads = weights.any(axis=0)
    strips = np.split(reads, range(WINOGRAD_COLUMNS, reads.shape[1], WINOGRAD_COLUMNS), axis=1)
    shares = np.stack([strip.mean(axis=1) for strip in strips])
    return not ((shares > 0) & (shares <= 1 / 4)).any()


def _suits(node: Matmul) -> bool:
    """Weights of few distinct values count or mask, and then exact results may matter."""
    window, weights = node.window, node.weights.value.data
    if not window or weights is None or node.is_depthwise:
        return False
    groups, _, columns = weights.shape
    return (
        (window.kernel_size, window.stride, window.dilation) == ((3, 3), (1, 1), (1, 1))
        and groups == 1
        and node.depth.most % PANEL == columns % PANEL == 0
        and len(np.unique(weights[..., :1])) > _FEW_VALUES
        and _shares_channels(weights.reshape(9, -1, columns))
    )


def _block_tiles(node: Matmul) -> int:
    """As many as stay in the second-level cache, but enough to pay for spreading the weights."""
    fitting = _SPREAD_INPUT_BYTES // (POINTS * node.depth.most * 4)
    return min(max(fitting, _LEAST_TILES), _MOST_TILES)


def _scratch_bytes(node: Matmul) -> int:
    """A line for the block's number, and then for each point as winograd.c lays them out."""
    tiles, slices = _block_tiles(node), -(-node.depth.most // WINOGRAD_DEPTH)
    inputs = slices * (tiles * WINOGRAD_DEPTH + PANEL)
    weights, sums = (WINOGRAD_COLUMNS * rows + PANEL for rows in (WINOGRAD_DEPTH, tiles))
    return 4 * (PANEL + POINTS * (inputs + weights + sums))


def select(node: Node) -> Kernel | None:
    """A tile that the transforms would spoil falls back to the matmul kernel."""
    if not isinstance(node, Matmul) or not _suits(node):
        return None
    return Kernel(
        "Winograd convolution",
        "winograd",
        MODULE,
        arguments=["&TF_OF_ISA(tf_transforms)", _block_tiles(node)],
        scratch_bytes=max(matmul.scratch_bytes(node), _scratch_bytes(node)),
    )

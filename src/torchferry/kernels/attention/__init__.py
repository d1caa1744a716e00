"""Scaled dot-product attention, a block of queries at a time."""

from pathlib import Path

from torchferry.ir.kernel import Kernel
from torchferry.ir.nodes import Attention, Node
from torchferry.kernels import DRIVERS, reference
from torchferry.kernels.tiling import BLOCK_QUERIES, PANEL
from torchferry.runtime.modules import CModule, c_files

MODULE = CModule("attention", c_files(Path(__file__).parent), needs=[DRIVERS])


def select(node: Node) -> Kernel | None:
    if not isinstance(node, Attention):
        return None
    scores = BLOCK_QUERIES * (node.key_count.most + PANEL) * 4
    return Kernel("attention", "attention", MODULE, reference.MODULE, scratch_bytes=scores)

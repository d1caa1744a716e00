"""Matmul, and convolution as a matmul whose rows are pointers into the image."""

from pathlib import Path

from torchferry.ir.kernel import Kernel
from torchferry.ir.nodes import Matmul, Node
from torchferry.kernels import DRIVERS, reference
from torchferry.kernels.tiling import BLOCK_ROWS
from torchferry.runtime.modules import CModule, c_files

MODULE = CModule("matmul", c_files(Path(__file__).parent), needs=[DRIVERS])


def scratch_bytes(node: Matmul) -> int:
    """Room for one block's row pointers."""
    return node.taps * BLOCK_ROWS * 8


def kernel_for(node: Matmul) -> Kernel:
    return Kernel(
        "convolution" if node.window else "matmul",
        "matmul",
        MODULE,
        reference.MODULE,
        scratch_bytes=scratch_bytes(node),
        overwrites_residual=True,
    )


def select(node: Node) -> Kernel | None:
    return kernel_for(node) if isinstance(node, Matmul) and not node.is_depthwise else None

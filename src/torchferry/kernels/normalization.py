"""Softmax and layer norm. They are microkernels alone, and c/loops.c shares out their rows."""

from torchferry.ir.kernel import Kernel
from torchferry.ir.nodes import LayerNorm, Node, Softmax
from torchferry.kernels import DRIVERS, reference

_KERNELS: dict[type[Node], Kernel] = {
    Softmax: Kernel("softmax", "softmax", DRIVERS, reference.MODULE),
    LayerNorm: Kernel("layer norm", "layer_norm", DRIVERS, reference.MODULE),
}


def select(node: Node) -> Kernel | None:
    return _KERNELS.get(type(node))

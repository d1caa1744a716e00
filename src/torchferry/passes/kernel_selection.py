"""Chooses each node's kernel, once. Planning, code generation and the back ends read the choice."""

from dataclasses import replace

from torchferry.ir.graph import Graph
from torchferry.ir.kernel import Kernel
from torchferry.ir.nodes import KernelCall, Matmul, QuantizeInput
from torchferry.kernels.library import KernelLibrary
from torchferry.quant import kernels_of


def _kernel_for(node: KernelCall, kernels: KernelLibrary) -> Kernel | None:
    """What is quantized has the kernels of its format, and no other."""
    if isinstance(node, QuantizeInput):
        return kernels.implementation(kernels_of(node.format).kernel_for(node))
    if isinstance(node, Matmul) and node.quantization:
        return kernels.implementation(kernels_of(node.quantization.format).kernel_for(node))
    return kernels.select(node)


def select_kernels(graph: Graph, kernels: KernelLibrary) -> Graph:
    """Before weights are packed, since a choice may depend on their values."""
    return graph.with_nodes(
        replace(node, kernel=_kernel_for(node, kernels)) if isinstance(node, KernelCall) else node
        for node in graph.nodes
    )

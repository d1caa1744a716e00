"""Metal Shading Language for the nodes of a graph. It needs version 2.3, for int64 in buffers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torchferry.backends.metal.shaders import attention, loops, products, rows
from torchferry.backends.metal.shaders.function import source
from torchferry.backends.metal.shaders.shader import Declined, Shader
from torchferry.ir import nodes
from torchferry.ir.index import Symbol
from torchferry.ir.kv_attention import CachedAttention

__all__ = ["Shader", "shaders_for", "source"]

_GENERATORS: dict[type[nodes.Node], Callable[[Any, Sequence[Symbol]], Iterator[Shader]]] = {
    nodes.Map: loops.map_shaders,
    nodes.Assemble: loops.assemble_shaders,
    nodes.Reduce: loops.reduce_shaders,
    nodes.Scan: loops.scan_shaders,
    nodes.Softmax: rows.rows_shaders,
    nodes.LayerNorm: rows.rows_shaders,
    nodes.Product: products.product_shaders,
    nodes.QuantizeBlocks: products.quantize_shaders,
    nodes.Attention: attention.attention_shaders,
    CachedAttention: attention.cached_attention_shaders,
}
_LEFT_TO_THE_CPU: dict[type[nodes.Node], str] = {
    nodes.Check: "only the CPU can end a call with an error",
    nodes.SetSize: "the CPU needs a size that comes from data, to dispatch what follows",
    nodes.NewKey: "random numbers are drawn on the CPU",
    nodes.Routine: "this algorithm has no shader",
    nodes.Chain: "these convolutions are joined for the CPU's cache",
}


def shaders_for(node: nodes.Node, symbols: Sequence[Symbol]) -> Sequence[Shader] | str:
    """What to dispatch, in order, or else why the node is left to the CPU."""
    if reason := _LEFT_TO_THE_CPU.get(type(node)):
        return reason
    try:
        return tuple(_GENERATORS[type(node)](node, symbols))
    except Declined as declined:
        return str(declined)

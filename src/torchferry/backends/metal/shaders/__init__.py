"""Metal Shading Language for the nodes of a graph. It needs version 2.3, for int64 in buffers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torchferry.backends.gpu.shader import Declined, Shader
from torchferry.backends.metal.shaders import attention, loops, matmul, rows
from torchferry.ir import nodes
from torchferry.ir.index import Symbol
from torchferry.ir.kv_attention import CachedAttention

_GENERATORS: dict[type[nodes.Node], Callable[[Any, Sequence[Symbol]], Iterator[Shader]]] = {
    nodes.Map: loops.map_shaders,
    nodes.Assemble: loops.assemble_shaders,
    nodes.Reduce: loops.reduce_shaders,
    nodes.Scan: loops.scan_shaders,
    nodes.Softmax: rows.rows_shaders,
    nodes.LayerNorm: rows.rows_shaders,
    nodes.Matmul: matmul.matmul_shaders,
    nodes.QuantizeInput: matmul.quantize_shaders,
    nodes.Attention: attention.attention_shaders,
    CachedAttention: attention.cached_attention_shaders,
}


def shaders_for(node: nodes.Node, symbols: Sequence[Symbol]) -> Iterator[Shader]:
    if type(node) not in _GENERATORS:
        raise Declined("this algorithm has no shader")
    return _GENERATORS[type(node)](node, symbols)

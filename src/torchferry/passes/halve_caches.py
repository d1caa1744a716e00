"""Halves the KV caches of a language model whose weights are quantized."""

from dataclasses import replace

import numpy as np

from torchferry.ir.dtype import DType
from torchferry.ir.graph import Graph, Program
from torchferry.ir.index import Index, as_shape
from torchferry.ir.kv_attention import CachedAttention
from torchferry.ir.nodes import Check, Origin
from torchferry.ir.scalar import apply, load, position
from torchferry.ir.value import Value

_OVERFLOW = (
    "the logits are NaN: a key or a value of these tokens is probably beyond 65,504, which the "
    "float16 KV cache of a quantized build cannot hold. Build the model without quantize"
)


def _overflow_check(logits: Value) -> Check:
    """The kernels store an overflow as NaN, which spreads to every logit that depends on it."""
    first = load(logits, (Index.of(0),) * logits.rank)
    return Check(
        output=Value("overflow", DType.bool, as_shape([0])),
        origins=(Origin("torchferry.attend"),),
        extents=(),
        holds=apply("eq", first, first),
        evidence=(position(0), position(0)),
        message=_OVERFLOW,
    )


def _with_half_caches(graph: Graph) -> Graph:
    if any(value.keeps_float for value in graph.state.values()):
        return graph
    nodes, halved = list(graph.nodes), {}
    for at, node in enumerate(nodes):
        if isinstance(node, CachedAttention):
            for cache in (node.key_cache, node.value_cache):
                halved[cache] = replace(cache, dtype=DType.float16)
            keys, values = halved[node.key_cache], halved[node.value_cache]
            nodes[at] = replace(node, key_cache=keys, value_cache=values)
    nodes += map(_overflow_check, graph.outputs.values() if halved else ())
    state = {path: halved.get(value, value) for path, value in graph.state.items()}
    return replace(graph, nodes=tuple(nodes), state=state)


def halve_caches(program: Program) -> Program:
    methods = tuple(map(_with_half_caches, program.methods))
    emptied = {
        path: np.zeros(program.initial_state[path].shape, np.float16)
        for graph in methods
        for path, value in graph.state.items()
        if value.dtype == DType.float16
    }
    return replace(program, methods=methods, initial_state={**program.initial_state, **emptied})

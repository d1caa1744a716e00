"""Halves the caches of a language model whose weights are quantized."""

from dataclasses import replace

import numpy as np

from torchferry.ir.decoding import CachedAttention
from torchferry.ir.dtype import DType
from torchferry.ir.graph import Graph, Program


def _with_half_caches(graph: Graph) -> Graph:
    origins = (origin for node in graph.nodes for origin in node.origins)
    if any(origin.keeps_float and "attend" in origin.operator for origin in origins):
        return graph
    nodes, halved = list(graph.nodes), {}
    for at, node in enumerate(nodes):
        if isinstance(node, CachedAttention):
            for cache in (node.key_cache, node.value_cache):
                halved[cache] = replace(cache, dtype=DType.float16)
            keys, values = halved[node.key_cache], halved[node.value_cache]
            nodes[at] = replace(node, key_cache=keys, value_cache=values)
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

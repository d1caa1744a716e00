"""From a lowered graph to a launch plan. Each pass returns a new graph."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from torchferry.ir.control import Control
from torchferry.ir.dtype import DType
from torchferry.ir.graph import Graph, Program, verify
from torchferry.passes.epilogues import fuse_epilogues
from torchferry.passes.inlining import inline
from torchferry.passes.narrowing import narrow_constants
from torchferry.passes.packing import pack_activations, pack_constants
from torchferry.passes.pruning import prune


def _optimized(graph: Graph, narrow_types: Sequence[DType]) -> Graph:
    graph = graph.with_nodes(
        replace(node, regions=tuple(_optimized(region, narrow_types) for region in node.regions))
        if isinstance(node, Control)
        else node
        for node in graph.nodes
    )
    passes: list[Callable[[Graph], Graph]] = [
        prune,
        pack_activations,
        inline,
        prune,
        partial(fuse_epilogues, scales_weights=not narrow_types),
        pack_constants,
        partial(narrow_constants, types=narrow_types),
    ]
    for run_pass in passes:
        graph = run_pass(graph)
        verify(graph)
    return graph


def optimize(program: Program) -> Program:
    methods = (_optimized(graph, program.narrow_types) for graph in program.methods)
    return replace(program, methods=tuple(methods))

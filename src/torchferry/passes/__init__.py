"""From a lowered graph to a launch plan. Each pass returns a new graph."""

from dataclasses import replace

from torchferry.ir.control import Control
from torchferry.ir.graph import Graph, Program, verify
from torchferry.passes.epilogues import fuse_epilogues
from torchferry.passes.inlining import inline
from torchferry.passes.packing import pack_activations, pack_constants
from torchferry.passes.pruning import prune

PASSES = (prune, pack_activations, inline, prune, fuse_epilogues, pack_constants)


def _optimized(graph: Graph) -> Graph:
    graph = graph.with_nodes(
        replace(node, regions=tuple(map(_optimized, node.regions)))
        if isinstance(node, Control)
        else node
        for node in graph.nodes
    )
    for run_pass in PASSES:
        graph = run_pass(graph)
        verify(graph)
    return graph


def optimize(program: Program) -> Program:
    return replace(program, methods=tuple(map(_optimized, program.methods)))

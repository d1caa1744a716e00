"""From a lowered graph to a launch plan. Each pass returns a new graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from torchferry.ir.control import Control
from torchferry.ir.dtype import DType
from torchferry.ir.graph import Graph, Program, verify
from torchferry.passes.convolutions import chain_depthwise, choose_winograd
from torchferry.passes.cropping import crop
from torchferry.passes.dead_code import prune
from torchferry.passes.epilogue_fusion import fuse_epilogues
from torchferry.passes.fusion import inline
from torchferry.passes.hoist_invariants import hoist
from torchferry.passes.packing import pack_activations, pack_constants
from torchferry.passes.row_blocking import sweep_rows
from torchferry.passes.tied_weights import share_tied_tables
from torchferry.quant import format_named
from torchferry.quant.format import WeightFormat
from torchferry.quant.half.kv_cache import halve_caches
from torchferry.quant.half.narrow import narrow_constants
from torchferry.quant.half.widen import widen_constants
from torchferry.quant.rewrite import quantize_weights

Pass = Callable[[Graph], Graph]


@dataclass(frozen=True)
class Tuning:
    """The rewrites that only our tuned kernels can run, which another back end does without."""

    winograd: bool = True
    chains: bool = True


def _passes(
    narrow_types: Sequence[DType], format: WeightFormat | None, tuning: Tuning
) -> list[Pass]:
    if format:
        narrow_types = (*narrow_types, *format.narrow_types)
    return [
        prune,
        crop,
        pack_activations,
        inline,
        prune,
        partial(fuse_epilogues, scales_weights=bool(format) or not narrow_types),
        *([partial(quantize_weights, format=format)] if format else []),
        widen_constants,
        *[choose_winograd] * tuning.winograd,
        share_tied_tables,
        pack_constants,
        *[chain_depthwise] * tuning.chains,
        partial(narrow_constants, types=narrow_types),
        hoist,
        sweep_rows,
    ]


def _optimized(graph: Graph, passes: Sequence[Pass]) -> Graph:
    graph = graph.with_nodes(
        replace(node, regions=tuple(_optimized(region, passes) for region in node.regions))
        if isinstance(node, Control)
        else node
        for node in graph.nodes
    )
    for run_pass in passes:
        graph = run_pass(graph)
        verify(graph)
    return graph


def optimize(
    program: Program, quantize: str | None = None, tuning: Tuning | None = None
) -> Program:
    format = format_named(quantize) if quantize else None
    program = halve_caches(program) if format and format.halves_kv_cache else program
    passes = _passes(program.narrow_types, format, tuning or Tuning())
    return replace(program, methods=tuple(_optimized(graph, passes) for graph in program.methods))

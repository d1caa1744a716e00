"""From a lowered graph to one that is ready for planning. Each pass returns a new graph."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from torchferry.ir.control import Control
from torchferry.ir.graph import Graph, Program
from torchferry.ir.verify import InvalidIR, verify, verify_lowered, verify_optimized
from torchferry.kernels.library import TUNED, KernelLibrary
from torchferry.passes.chain_fusion import fuse_chains
from torchferry.passes.cropping import crop_unread_rows
from torchferry.passes.dead_code import eliminate_dead_code
from torchferry.passes.epilogue_fusion import fuse_epilogues
from torchferry.passes.fusion import fuse_maps
from torchferry.passes.halve_caches import halve_caches
from torchferry.passes.hoist_invariants import hoist_invariants
from torchferry.passes.kernel_selection import select_kernels
from torchferry.passes.narrow_constants import narrow_constants
from torchferry.passes.packing import pack_activations, pack_constants
from torchferry.passes.row_blocking import block_rows
from torchferry.passes.tied_weights import share_tied_tables
from torchferry.passes.widen_constants import widen_constants
from torchferry.quant import format_named
from torchferry.quant.format import WeightFormat
from torchferry.quant.rewrite import quantize_weights

Pass = Callable[[Graph], Graph]


def pipeline(
    program: Program, format: WeightFormat | None = None, kernels: KernelLibrary = TUNED
) -> dict[str, Pass]:
    """The passes by name, in the order that they run."""
    narrow_types = (*program.narrow_types, *(format.narrow_types if format else ()))
    return {
        "dead code": eliminate_dead_code,
        "cropping": crop_unread_rows,
        "pack activations": pack_activations,
        "fusion": fuse_maps,
        "dead code after fusion": eliminate_dead_code,
        "epilogue fusion": partial(fuse_epilogues, scales_weights=bool(format) or not narrow_types),
        **({"quantization": partial(quantize_weights, format=format)} if format else {}),
        "widen constants": widen_constants,
        "kernel selection": partial(select_kernels, kernels=kernels),
        "tied weights": share_tied_tables,
        "pack constants": pack_constants,
        "chain fusion": partial(fuse_chains, kernels=kernels),
        "narrow constants": partial(narrow_constants, types=narrow_types),
        "hoist invariants": hoist_invariants,
        "row blocking": block_rows,
    }


def _run(passes: Mapping[str, Pass], graph: Graph) -> Graph:
    graph = graph.with_nodes(
        replace(node, regions=tuple(_run(passes, region) for region in node.regions))
        if isinstance(node, Control)
        else node
        for node in graph.nodes
    )
    for name, run_pass in passes.items():
        graph = run_pass(graph)
        try:
            verify(graph)
        except InvalidIR as error:
            raise InvalidIR(f"after the pass {name!r}, {error}") from None
    return graph


def optimize(
    program: Program, quantize: str | None = None, kernels: KernelLibrary = TUNED
) -> Program:
    for graph in program.methods:
        verify_lowered(graph)
    format = format_named(quantize) if quantize else None
    program = halve_caches(program) if format and format.halves_kv_cache else program
    passes = pipeline(program, format, kernels)
    methods = tuple(_run(passes, graph) for graph in program.methods)
    for graph in methods:
        verify_optimized(graph)
    return replace(program, methods=methods)

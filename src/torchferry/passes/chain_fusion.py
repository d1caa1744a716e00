"""Fuses a depthwise convolution with the convolutions around it, where a kernel runs the three."""

from collections import Counter
from dataclasses import replace

from torchferry.ir.graph import Graph
from torchferry.ir.index import row_major_strides
from torchferry.ir.nodes import Chain, Matmul, Node
from torchferry.ir.value import Value
from torchferry.kernels import depthwise
from torchferry.kernels.library import KernelLibrary


def _feeds(source: Matmul, user: Matmul) -> bool:
    """Whether the user's image is all of the source's result, which it reads in no other way."""
    view = user.input
    is_whole = view.value is source.output and view.shape == source.shape and view.offset == 0
    reads = [access for access in user.accesses() if access.value is source.output]
    return (
        is_whole
        and view.strides == row_major_strides(source.shape)
        and reads == [view]
        and not source.epilogue.residual
    )


def fuse_chains(graph: Graph, kernels: KernelLibrary) -> Graph:
    users = {value: node for node in graph.nodes for value in node.reads()}
    readers, pinned = Counter(v for node in graph.nodes for v in node.reads()), graph.pinned
    matmuls = {node.output: node for node in graph.nodes if isinstance(node, Matmul)}
    replaced: dict[Value, Node | None] = {}

    def links(source: Matmul, user: Matmul) -> bool:
        is_private = readers[source.output] == 1 and source.output not in pinned
        is_free = source.output not in replaced and user.output not in replaced
        return is_private and is_free and _feeds(source, user)

    for middle in matmuls.values():
        if not middle.is_depthwise:
            continue
        expand, project = matmuls.get(middle.input.value), users.get(middle.output)
        if not (expand and depthwise.can_expand(expand) and links(expand, middle)):
            expand = None
        if not (
            isinstance(project, Matmul)
            and depthwise.can_project(project, middle)
            and links(middle, project)
        ):
            project = None
        stages = [stage for stage in (expand, middle, project) if stage]
        chain = Chain(
            output=stages[-1].output,
            origins=tuple(origin for stage in stages for origin in stage.origins),
            expand=expand,
            depthwise=middle,
            project=project,
        )
        if len(stages) > 1 and (kernel := kernels.select(chain)):
            replaced |= {stage.output: None for stage in stages}
            replaced[chain.output] = replace(chain, kernel=kernel)
    return graph.with_nodes(filter(None, (replaced.get(n.output, n) for n in graph.nodes)))

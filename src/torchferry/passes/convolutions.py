"""Chooses how convolutions run: by Winograd's transforms, or chained around a depthwise one."""

from collections import Counter
from dataclasses import replace

from torchferry.ir.graph import Graph
from torchferry.ir.index import row_major_strides
from torchferry.ir.nodes import Chain, Node, Product, Window
from torchferry.ir.value import Value
from torchferry.kernels import depthwise, winograd

LEAST_CHAIN_LINES = 14
"""Threads share a chain by lines, and a smaller image stays in the cache unchained."""
MOST_CHAIN_BYTES = 1 << 21
_POINTWISE = Window((1, 1), (1, 1), (1, 1), (0, 0))


def choose_winograd(graph: Graph) -> Graph:
    return graph.with_nodes(
        replace(node, is_winograd=True)
        if isinstance(node, Product) and winograd.suits(node)
        else node
        for node in graph.nodes
    )


def _is_plain(node: Product) -> bool:
    is_special = node.is_depthwise or node.is_winograd or node.quantization
    return bool(node.window) and not is_special and node.weights.shape[0] == 1


def _feeds(source: Product, user: Product) -> bool:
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


def chain_depthwise(graph: Graph) -> Graph:
    users = {value: node for node in graph.nodes for value in node.reads()}
    readers, pinned = Counter(v for node in graph.nodes for v in node.reads()), graph.pinned
    products = {node.output: node for node in graph.nodes if isinstance(node, Product)}
    replaced: dict[Value, Node | None] = {}

    def links(source: Product, user: Product) -> bool:
        is_private = readers[source.output] == 1 and source.output not in pinned
        is_free = source.output not in replaced and user.output not in replaced
        return is_private and is_free and _feeds(source, user)

    for middle in products.values():
        if not depthwise.slide_for(middle) or middle.shape[1].most < LEAST_CHAIN_LINES:
            continue
        expand, project = products.get(middle.input.value), users.get(middle.output)
        if not (expand and _is_plain(expand) and links(expand, middle)):
            expand = None
        if not (
            isinstance(project, Product)
            and _is_plain(project)
            and (project.window, project.shape[:3]) == (_POINTWISE, middle.shape[:3])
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
        if len(stages) > 1 and depthwise.scratch_bytes(chain) <= MOST_CHAIN_BYTES:
            replaced |= {stage.output: None for stage in stages} | {chain.output: chain}
    return graph.with_nodes(filter(None, (replaced.get(n.output, n) for n in graph.nodes)))

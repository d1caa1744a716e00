"""Which nodes each stage of a graph may have, and what holds of them.

`verify` is for any graph, and runs after every pass. The others add what holds at one stage.
"""

from torchferry.ir import nodes
from torchferry.ir.control import Cond, Control, While, all_nodes
from torchferry.ir.dtype import DType
from torchferry.ir.graph import Graph
from torchferry.ir.index import Axis, Shape
from torchferry.ir.nodes import KernelCall, Node
from torchferry.ir.scalar import Expr
from torchferry.ir.value import View

_GENERATED = (
    *(nodes.Map, nodes.Reduce, nodes.Scan, nodes.Assemble, nodes.Routine),
    *(nodes.Check, nodes.SetSize, nodes.NewKey, Cond, While),
)
_MADE_BY_PASSES = (nodes.Chain, nodes.QuantizeInput)


class InvalidIR(Exception):
    """A bug in the compiler, never in the user's program."""

    def __init__(self, problem: str, where: Node | Graph | None = None) -> None:
        super().__init__(f"{problem}, in\n{where}" if where else problem)


def _verify_axes(node: Node, expr: Expr, extents: Shape) -> None:
    for atom in expr.atoms:
        if isinstance(atom, Axis) and extents[atom.position : atom.position + 1] != (atom.extent,):
            raise InvalidIR(f"the axis {atom.key} belongs to no loop", node)


def _verify_expressions(node: Node) -> None:
    if isinstance(node, nodes.Map | nodes.Scan):
        if node.body.dtype != node.output.dtype:
            raise InvalidIR(f"the body is {node.body.dtype.name}, unlike the output", node)
        _verify_axes(node, node.body, node.output.shape)
    elif isinstance(node, nodes.Reduce):
        _verify_axes(node, node.body, node.output.shape + node.extents)
    elif isinstance(node, nodes.Check):
        if node.holds.dtype != DType.bool:
            raise InvalidIR("a check needs a condition", node)
        _verify_axes(node, node.holds, node.extents)


def verify(graph: Graph) -> None:
    """Each value has a name of its own, and is written once, before it is read."""
    defined = {*graph.inputs.values(), *graph.state.values()}
    names = {value.name: value for value in defined}
    for node in graph.nodes:
        if not isinstance(node, (*_GENERATED, KernelCall)):
            raise InvalidIR("no stage allows this kind of node", node)
        reads, outputs = node.reads(), node.outputs
        for value in reads:
            if value not in defined and value.data is None:
                raise InvalidIR(f"{value.name} is read before it is written", node)
        for value in (*reads, *outputs):
            if names.setdefault(value.name, value) is not value:
                raise InvalidIR(f"two values are named {value.name}", node)
        if not defined.isdisjoint(outputs):
            raise InvalidIR("a value is written twice", node)
        defined.update(outputs)
        _verify_expressions(node)
    if not graph.results <= {node.output for node in graph.nodes}:
        raise InvalidIR("a result is never written", graph)
    if len(graph.results) != len(graph.outputs) + len(graph.updates):
        raise InvalidIR("two results share a value", graph)


def _verify_with_regions(graph: Graph) -> None:
    verify(graph)
    for node in graph.nodes:
        for region in node.regions if isinstance(node, Control) else ():
            _verify_with_regions(region)


def verify_lowered(graph: Graph) -> None:
    """Nothing is fused, quantized or chosen yet, and kernels read whole values."""
    _verify_with_regions(graph)
    for node in all_nodes(graph):
        if isinstance(node, _MADE_BY_PASSES):
            raise InvalidIR("only a pass may make this kind of node", node)
        if not isinstance(node, KernelCall):
            continue
        if node.kernel:
            raise InvalidIR("only a pass may choose a kernel", node)
        if isinstance(node, nodes.Matmul) and (
            node.epilogue != nodes.Epilogue() or node.quantization
        ):
            raise InvalidIR("only a pass may fuse an epilogue or quantize", node)
        for view in node.accesses():
            if isinstance(view, View) and view != View.of(view.value, view.must_be_dense):
                raise InvalidIR(f"only a pass may read {view.value.name} at strides", node)


def _packed_operands(node: Node) -> list[View]:
    if isinstance(node, nodes.Attention):
        return [node.keys, node.values]
    return [node.weights] if isinstance(node, nodes.Matmul) else []


def verify_optimized(graph: Graph) -> None:
    """Ready for planning: every kernel is chosen, and has its operands as it reads them."""
    _verify_with_regions(graph)
    for node in all_nodes(graph):
        if isinstance(node, KernelCall) and not node.kernel:
            raise InvalidIR("no kernel was chosen", node)
        for stage in node.stages.values() if isinstance(node, nodes.Chain) else [node]:
            for view in _packed_operands(stage):
                if not view.must_be_dense:
                    raise InvalidIR(f"{view.value.name} is not packed", node)
            if isinstance(stage, nodes.Matmul) and stage.window and not stage.zeros:
                raise InvalidIR("a convolution has nothing to read as padding", node)

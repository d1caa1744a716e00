"""Graphs for tests that compile no C: lowered from a model, or built by hand."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

from torchferry.artifact import artifact
from torchferry.capture.export import Method, capture
from torchferry.ir.control import all_nodes
from torchferry.ir.dtype import DType
from torchferry.ir.graph import Graph, Program
from torchferry.ir.index import as_shape, axes_of
from torchferry.ir.nodes import KernelCall, Map
from torchferry.ir.scalar import load
from torchferry.ir.value import Value
from torchferry.ir.verify import verify
from torchferry.kernels.library import TUNED
from torchferry.lower import DECOMPOSITIONS, lower
from torchferry.passes import optimize, pipeline


def lowered(model, *args, dynamic_shapes=None, is_repeated=False):
    (captured,) = capture(model, {"forward": Method(args, None, dynamic_shapes)}, DECOMPOSITIONS)
    (graph,) = lower([replace(captured.aten, is_repeated=is_repeated)]).methods
    return graph


def program_of(graph):
    return Program((graph,), {})


def optimized(graph, kernels=TUNED):
    (graph,) = optimize(program_of(graph), kernels=kernels).methods
    return graph


def before_and_after(name, graph, kernels=TUNED):
    """The graph as the pass of that name gets it in the pipeline, and as it leaves it."""
    for step, run_pass in pipeline(program_of(graph), kernels=kernels).items():
        before, graph = graph, run_pass(graph)
        verify(graph)
        if step == name:
            return before, graph
    raise KeyError(name)


def nodes_of(graph, kind):
    return [node for node in all_nodes(graph) if isinstance(node, kind)]


def kinds(graph):
    return [type(node).__name__ for node in graph.nodes]


def kernels_of(graph):
    """How many nodes each kernel was chosen for, by its name."""
    return Counter(node.kernel.name for node in nodes_of(graph, KernelCall))


@contextmanager
def compiled_graphs():
    """Afterwards, the list has the graph of each method that was compiled within."""
    graphs = []
    with mock.patch.object(artifact, "make_plan", wraps=artifact.make_plan) as make_plan:
        yield graphs
    graphs += make_plan.call_args.args[0].methods


def tensor(name, *shape, dtype=DType.float32):
    return Value(name, dtype, as_shape(shape))


def element(value):
    return load(value, axes_of(value.shape))


def mapped(name, source, formula=lambda x: x + 1):
    return Map(output=replace(source, name=name), body=formula(element(source)))


def graph_of(inputs, nodes, outputs=None):
    """Without outputs, it returns what the last node writes."""
    named = (
        {value.name: value for value in values}
        for values in (inputs, outputs or [nodes[-1].output])
    )
    return Graph("forward", tuple(nodes), *named)

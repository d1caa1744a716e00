"""Each stage's verifier takes a sound graph, and refuses a broken one."""

from dataclasses import dataclass, replace

import pytest
import torch
from torch import nn

from tests.support.ir import element, graph_of, lowered, mapped, nodes_of, optimized, tensor
from torchferry import passes
from torchferry.ir.control import Cond
from torchferry.ir.dtype import DType
from torchferry.ir.graph import Program
from torchferry.ir.index import Index
from torchferry.ir.nodes import Chain, Check, Epilogue, Map, Matmul, Node
from torchferry.ir.verify import InvalidIR, verify, verify_lowered, verify_optimized

X = tensor("x", 4)
A = mapped("a", X)
B = mapped("b", A.output)
NOT_A_CONDITION = Check(
    output=tensor("none", 0),
    extents=X.shape,
    holds=element(X),
    evidence=(A.body, A.body),
    message="",
)


@dataclass(frozen=True, kw_only=True)
class Unknown(Node):
    pass


BROKEN = {
    "a is read before it is written": graph_of([X], [B, A]),
    "a value is written twice": graph_of([X], [A, A]),
    "two values are named a": graph_of([X], [A, mapped("a", A.output)]),
    "the body is int64": graph_of([X], [replace(A, body=A.body.to(DType.int64))]),
    "the axis i0<4> belongs to no loop": graph_of([X], [Map(output=tensor("a", 3), body=A.body)]),
    "belongs to no loop": graph_of([X], [Map(output=tensor("a"), body=A.body)]),
    "a check needs a condition": graph_of([X], [NOT_A_CONDITION, A]),
    "a result is never written": graph_of([X], [A], [B.output]),
    "two results share a value": replace(graph_of([X], [A]), updates={"count": A.output}),
    "no stage allows": graph_of([X], [Unknown(output=A.output)]),
}


@pytest.mark.parametrize("verifier", [verify, verify_lowered, verify_optimized])
@pytest.mark.parametrize("problem", BROKEN)
def test_what_no_stage_allows(verifier, problem):
    verifier(graph_of([X], [A, B]))
    with pytest.raises(InvalidIR, match=problem):
        verifier(BROKEN[problem])


def test_an_error_prints_the_node():
    with pytest.raises(InvalidIR) as caught:
        verify(graph_of([X], [B, A]))
    assert str(B) in str(caught.value)


@pytest.mark.parametrize("verifier", [verify_lowered, verify_optimized])
def test_regions_are_verified(verifier):
    flag, regions = tensor("flag", dtype=DType.bool), (graph_of([X], [B, A], [B.output]),) * 2
    cond = Cond(output=tensor("none", 0), regions=regions, flag=flag, results=(B.output,))
    with pytest.raises(InvalidIR, match="a is read before"):
        verifier(graph_of([X, flag], [cond, mapped("c", B.output)]))


@pytest.fixture(scope="module")
def stages():
    graph = lowered(nn.Conv2d(8, 8, 3, padding=1), torch.randn(1, 8, 5, 5))
    return graph, optimized(graph)


def with_convolution(graph, change):
    (old,) = nodes_of(graph, Matmul)
    return graph.with_nodes(change(old) if node is old else node for node in graph.nodes)


def test_lowering_leaves_every_choice_to_the_passes(stages):
    graph, kernel = stages[0], nodes_of(stages[1], Matmul)[0].kernel
    verify_lowered(graph)
    for problem, change in {
        "choose a kernel": lambda node: replace(node, kernel=kernel),
        "fuse an epilogue": lambda node: replace(node, epilogue=Epilogue(low=0)),
        "at strides": lambda node: replace(node, input=replace(node.input, offset=Index.of(1))),
        "make this kind": lambda n: Chain(output=n.output, expand=None, depthwise=n, project=None),
    }.items():
        with pytest.raises(InvalidIR, match=problem):
            verify_lowered(with_convolution(graph, change))


def test_planning_needs_kernels_and_packed_weights(stages):
    graph = stages[1]
    verify_optimized(graph)
    for problem, change in {
        "no kernel was chosen": lambda node: replace(node, kernel=None),
        "is not packed": lambda node: replace(
            node, weights=replace(node.weights, must_be_dense=False)
        ),
        "as padding": lambda node: replace(node, zeros=None),
    }.items():
        with pytest.raises(InvalidIR, match=problem):
            verify_optimized(with_convolution(graph, change))


def test_the_pass_that_breaks_a_graph_is_named(monkeypatch):
    monkeypatch.setattr(passes, "fuse_maps", lambda graph: graph.with_nodes(graph.nodes[::-1]))
    with pytest.raises(InvalidIR, match="after the pass 'fusion'"):
        passes.optimize(Program((graph_of([X], [A, B]),), {}))

"""The plan's verifier takes a sound plan, and refuses a broken one."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from tests.support.ir import graph_of, lowered, mapped, nodes_of, optimized, program_of, tensor
from torchferry.ir.control import Cond
from torchferry.ir.nodes import Matmul
from torchferry.ir.verify import InvalidIR
from torchferry.plan import make_plan
from torchferry.plan.plan import ARENA, WEIGHTS, Place
from torchferry.plan.verify import verify_plan

X = tensor("x", 32)
A = mapped("a", X)
B = mapped("b", A.output)
C = mapped("c", B.output)
GRAPH = graph_of([X], [A, B, C, mapped("y", C.output)])


@pytest.fixture
def plan_of(tmp_path):
    return lambda graph: make_plan(program_of(graph), tmp_path / "weights")


def moved(plan, places, **changes):
    """To a roomy arena, unless its size is given."""
    (method,) = plan.methods
    places = {value: at for value, at in {**method.places, **places}.items() if at}
    changes = {"arena_bytes": 1 << 20, **changes}
    return replace(plan, methods=(replace(method, places=places, **changes),))


def in_arena(a, b, c):
    return {node.output: Place(ARENA, 1024 + at) for node, at in ((A, a), (B, b), (C, c))}


def test_live_tensors_may_touch_but_not_overlap(plan_of):
    plan = plan_of(GRAPH)
    verify_plan(moved(plan, in_arena(0, 128, 0)))
    for offsets in ((0, 0, 256), (0, 64, 256), (64, 0, 256)):
        with pytest.raises(InvalidIR, match="b overlaps a"):
            verify_plan(moved(plan, in_arena(*offsets)))
    with pytest.raises(InvalidIR, match="a overlaps x"):
        verify_plan(moved(plan, {A.output: Place(ARENA, plan.methods[0].staging[X])}))


@pytest.mark.parametrize(
    "changes", [{"updates": {"kept": A.output}}, {"is_repeated": True, "invariant_count": 1}]
)
def test_new_state_and_loop_invariants_live_to_the_end(plan_of, changes):
    with pytest.raises(InvalidIR, match="c overlaps a"):
        verify_plan(moved(plan_of(GRAPH), in_arena(0, 128, 0), graph=replace(GRAPH, **changes)))


def test_every_tensor_has_an_aligned_place_within_its_buffer(plan_of):
    plan = plan_of(GRAPH)
    for problem, broken in {
        "a has no place": moved(plan, {A.output: None}),
        "b is not aligned": moved(plan, in_arena(0, 132, 0)),
        "b lies outside": moved(plan, in_arena(0, 128, 0), arena_bytes=1024 + 255),
        "c lies outside": moved(plan, {C.output: Place(WEIGHTS, plan.weights.size)}),
    }.items():
        with pytest.raises(InvalidIR, match=problem):
            verify_plan(broken)


def test_a_region_leaves_alone_what_is_read_after_it(plan_of):
    def model(x):
        kept = x.cumsum(0)
        return kept + torch.cond(x.sum() > 0, lambda y: y.cumprod(0).flip(0), torch.cos, (x,))

    graph = optimized(lowered(model, torch.randn(32)))
    plan, (cond,) = plan_of(graph), nodes_of(graph, Cond)
    inner, kept = cond.regions[0].nodes[0].output, graph.nodes[0].output
    with pytest.raises(InvalidIR, match=f"{inner.name} overlaps {kept.name}"):
        verify_plan(moved(plan, {inner: plan.methods[0].places[kept]}))


def test_only_a_kernel_that_says_so_may_write_over_its_residual(plan_of):
    layer = nn.Linear(8, 8)
    graph = optimized(lowered(lambda x: (x.cumsum(0) + layer(x)).cumsum(1), torch.randn(4, 8)))
    plan, (node,) = plan_of(graph), nodes_of(graph, Matmul)
    places = plan.methods[0].places
    assert places[node.output] == places[node.epilogue.residual.value]
    other = replace(node, kernel=replace(node.kernel, overwrites_residual=False))
    graph = graph.with_nodes(other if one is node else one for one in graph.nodes)
    with pytest.raises(InvalidIR, match="overlaps"):
        verify_plan(moved(plan, {}, graph=graph))

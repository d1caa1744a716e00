"""Methods that a sampler repeats: invariant work is hoisted, and a table is read in blocks."""

from dataclasses import replace

import torch
from torch.export import Dim

from tests.support.ir import compiled_graphs
from torchferry import Method
from torchferry.api.pipeline import Recipe, build
from torchferry.artifact.artifact import optimized
from torchferry.artifact.options import Options
from torchferry.artifact.session import Session
from torchferry.capture.export import capture
from torchferry.check.eager import EagerChecker
from torchferry.lower import DECOMPOSITIONS
from torchferry.plan.arena import place_in_arena


def regression(w, x, y):
    rate = (x @ w).exp()
    density = (y * rate.log() - rate - (y + 1).lgamma()).sum()
    return density - w.square().sum(), x.t() @ (y - rate) - 2 * w


def data(rows):
    x = torch.randn(rows, 21, dtype=torch.float64)
    return 0.2 * torch.randn(21, dtype=x.dtype), x, torch.rand(rows, dtype=x.dtype) * 9


def repeated(function):
    rows = {0: Dim("rows", min=0, max=5000)}
    call = Method(data(9), None, (None, rows, rows))
    (captured,) = capture(function, {"forward": call}, DECOMPOSITIONS)
    return replace(captured, aten=replace(captured.aten, is_repeated=True))


def test_blocks_of_rows_add_up_at_any_length():
    methods = [repeated(regression)]
    with compiled_graphs() as graphs:
        lib = build(
            Recipe(methods=methods, checker=EagerChecker(methods), session=Session), Options()
        )
    assert graphs[0].symbols[-1].bounds == (1, 768)
    for rows in (0, 1, 767, 768, 769, 5000):
        args = data(rows)
        torch.testing.assert_close(lib(*args), regression(*args), rtol=1e-11, atol=1e-11)


def test_invariant_work_comes_first_and_is_never_overwritten():
    (graph,) = optimized([repeated(regression).aten], Options()).methods
    invariant, rest = graph.nodes[: graph.invariant_count], graph.nodes[graph.invariant_count :]
    assert any("lgamma" in origin.operator for node in invariant for origin in node.origins)
    kept = {v for node in invariant for v in node.outputs} & {v for n in rest for v in n.reads()}
    offsets, _ = place_in_arena(graph)
    others = (
        offsets.keys() - {v for node in invariant for v in node.outputs} - {*graph.inputs.values()}
    )
    assert kept
    for value in kept:
        for other in others:
            start, other_start = offsets[value], offsets[other]
            assert (
                start + value.most_bytes <= other_start or other_start + other.most_bytes <= start
            )

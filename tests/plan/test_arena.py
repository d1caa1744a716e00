from dataclasses import replace

import pytest
import torch
from torch import nn

from tests.support.ir import graph_of, lowered, mapped, nodes_of, optimized, tensor
from torchferry.ir.nodes import Matmul
from torchferry.plan.arena import place_in_arena

X = tensor("x", 100)
BYTES = 448


def line_of(count):
    nodes = [mapped("v0", X)]
    for number in range(1, count):
        nodes.append(mapped(f"v{number}", nodes[-1].output))
    return graph_of([X], nodes)


def test_a_long_line_of_nodes_takes_turns_in_two_places():
    graph = line_of(50)
    offsets, size = place_in_arena(graph)
    assert (size, set(offsets.values())) == (2 * BYTES, {0, BYTES})
    assert graph.nodes[-1].output not in offsets


def test_a_kept_input_is_never_overwritten():
    offsets, size = place_in_arena(line_of(9), keeps_inputs=True)
    assert size == 3 * BYTES
    assert list(offsets.values()).count(offsets[X]) == 1


def test_a_loop_invariant_is_never_overwritten():
    graph = replace(line_of(9), is_repeated=True, invariant_count=2)
    offsets, _ = place_in_arena(graph)
    later = {offsets[node.output] for node in graph.nodes[2:-1]}
    assert offsets[graph.nodes[1].output] not in later


@pytest.mark.parametrize(
    ("size", "groups", "is_overwritten"), [(1, 1, True), (3, 1, False), (3, 16, False)]
)
def test_a_residual_is_overwritten_if_the_kernel_allows(size, groups, is_overwritten):
    skip, last = nn.Conv2d(16, 16, 1), nn.Conv2d(16, 16, 1)
    conv = nn.Conv2d(16, 16, size, padding="same", groups=groups)

    def model(x):
        kept = skip(x)
        return last(conv(last(kept)) + kept)

    graph = optimized(lowered(model, torch.randn(1, 16, 6, 6)))
    (node,) = (node for node in nodes_of(graph, Matmul) if node.epilogue.residual)
    offsets, _ = place_in_arena(graph)
    assert (offsets[node.output] == offsets[node.epilogue.residual.value]) == is_overwritten

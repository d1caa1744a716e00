import torch
from torch import nn

from tests.support.ir import (
    before_and_after,
    element,
    graph_of,
    kinds,
    lowered,
    mapped,
    nodes_of,
    optimized,
    tensor,
)
from torchferry.ir.nodes import Matmul
from torchferry.passes.fusion import LONGEST_KEY, fuse_maps

X = tensor("x", 4)


def fused(model, *args):
    return before_and_after("dead code after fusion", lowered(model, *args))[1]


def test_a_line_of_maps_is_one_loop():
    first = mapped("a", X)
    (node,) = fuse_maps(graph_of([X], [first, mapped("y", first.output, lambda a: a * 3)])).nodes
    assert node.body == (element(X) + 1) * 3


def test_a_map_with_two_readers_is_stored():
    shared = mapped("a", X)
    readers = [mapped(name, shared.output) for name in "yz"]
    graph = graph_of([X], [shared, *readers], [node.output for node in readers])
    assert fuse_maps(graph).nodes == graph.nodes


def test_maps_and_views_fuse_into_a_reduction():
    graph = fused(lambda x: x.t()[1:].exp().sum(1), torch.randn(4, 5))
    assert graph.nodes[0].reads() == list(graph.inputs.values())
    assert kinds(graph)[0] == "Reduce"


def test_a_map_that_is_broadcast_is_computed_once():
    graph = fused(lambda x, y: x.exp() * y, torch.randn(5), torch.randn(9, 5))
    assert [node.output.count for node in graph.nodes] == [5, 45]


def test_a_slice_becomes_a_matmuls_strides():
    layer = nn.Linear(6, 3)
    graph = fused(lambda x: layer(x[:, 2:]), torch.randn(4, 8))
    (node,) = nodes_of(graph, Matmul)
    assert node.input.value in graph.inputs.values()
    assert (node.input.offset, node.input.strides[1:]) == (2, (8, 1))


def test_expressions_stay_short_in_a_long_line():
    nodes = [mapped("v0", X)]
    for number in range(1, 500):
        nodes.append(mapped(f"v{number}", nodes[-1].output))
    graph = fuse_maps(graph_of([X], nodes))
    assert 1 < len(graph.nodes) < 10
    assert max(len(node.body.key) for node in graph.nodes) < LONGEST_KEY + 50


def test_channels_last_is_kept_between_convolutions():
    model = nn.Sequential(nn.Conv2d(8, 8, 1), nn.AvgPool2d(2), nn.Conv2d(8, 8, 1))
    graph = optimized(lowered(model, torch.randn(1, 8, 6, 4)))
    first, second = (graph.nodes.index(node) for node in nodes_of(graph, Matmul))
    between = graph.nodes[first + 1 : second]
    assert between
    assert all(node.output.shape[-1] == 8 for node in between)

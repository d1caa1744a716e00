import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from tests.support.ir import before_and_after, kinds, lowered, nodes_of, optimized
from torchferry.ir.nodes import Attention, Matmul
from torchferry.kernels.tiling import PANEL, PANEL_LAYOUT


def test_constant_weights_are_packed_in_panels_filled_out_with_zeros():
    layer = nn.Linear(3, PANEL + 2)
    _, graph = before_and_after("pack constants", lowered(layer, torch.randn(4, 3)))
    (node,) = graph.nodes
    packed = node.weights.value
    assert (packed.layout, packed.shape) == (PANEL_LAYOUT, (1, 2, 3, PANEL))
    expected = F.pad(layer.weight.T, (0, PANEL - 2)).detach()
    np.testing.assert_array_equal(np.concatenate(packed.data[0], axis=1), expected)


def test_a_computed_operand_is_packed_by_a_map_that_fuses_with_its_transpose():
    graph = optimized(lowered(lambda x, y: x @ y.t(), torch.randn(4, 3), torch.randn(20, 3)))
    packing, node = graph.nodes
    assert packing.reads() == [list(graph.inputs.values())[1]]
    assert node.weights.value is packing.output
    assert packing.output.layout == PANEL_LAYOUT


def test_attentions_keys_and_values_are_packed():
    graph = lowered(F.scaled_dot_product_attention, *(torch.randn(1, 2, 5, 4) for _ in range(3)))
    (node,) = nodes_of(before_and_after("pack activations", graph)[1], Attention)
    assert node.keys.value.layout == node.values.value.layout == PANEL_LAYOUT
    assert node.query.value.layout != PANEL_LAYOUT


def test_a_convolution_gets_a_pixel_of_zeros_for_its_padding():
    graph = optimized(lowered(nn.Conv2d(9, 4, 3, padding=1), torch.randn(1, 9, 5, 5)))
    (node,) = nodes_of(graph, Matmul)
    assert node.zeros.value.data.tolist() == [0] * node.depth.most


def test_weights_that_a_batch_shares_are_packed_at_build_time():
    weights = torch.randn(20, 40)
    graph = lowered(lambda x: torch.bmm(x, weights.expand(3, -1, -1)), torch.randn(3, 5, 20))
    assert kinds(optimized(graph)) == ["Matmul"]

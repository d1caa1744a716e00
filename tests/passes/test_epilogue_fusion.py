import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from tests.support.ir import before_and_after, kinds, lowered, nodes_of
from torchferry.ir.nodes import Epilogue, Matmul
from torchferry.passes.epilogue_fusion import fuse_epilogues

LAYER, X = nn.Linear(5, 5), torch.randn(4, 5)


def stages(model):
    return before_and_after("epilogue fusion", lowered(model, X))


def test_a_scale_and_shift_fold_into_the_weights_unless_those_must_stay():
    scale, shift = torch.randn(5), torch.randn(5)
    before, after = stages(lambda x: LAYER(x) * scale + shift)
    (node,) = after.nodes
    assert node.epilogue == Epilogue()
    np.testing.assert_allclose(node.weights.value.data[0], (LAYER.weight.T * scale).detach())
    np.testing.assert_allclose(node.bias.value.data, (LAYER.bias * scale + shift).detach())

    (node,) = fuse_epilogues(before, scales_weights=False).nodes
    assert node.epilogue.finish is not None
    np.testing.assert_array_equal(node.weights.value.data[0], LAYER.weight.T.detach())


def test_a_residual_and_a_clamp_are_applied_in_registers():
    _, graph = stages(lambda x: F.relu6(LAYER(x) + x))
    (node,) = graph.nodes
    assert node.epilogue.residual.value in graph.inputs.values()
    assert (node.epilogue.low, node.epilogue.high, node.epilogue.finish) == (0, 6, None)


def test_what_follows_a_clamp_is_not_moved_before_it():
    (node,) = stages(lambda x: LAYER(x).relu() + x)[1].nodes
    assert (node.epilogue.residual, node.epilogue.low, node.epilogue.high) == (None, 0, math.inf)
    assert node.epilogue.finish.op == "add"


def test_a_result_that_is_read_twice_or_transposed_has_no_epilogue():
    def twice(x):
        y = LAYER(x)
        return y.relu(), y.tanh()

    for model in twice, lambda x: LAYER(x).t().relu().contiguous():
        _, graph = stages(model)
        assert nodes_of(graph, Matmul)[0].epilogue == Epilogue()
        assert "Map" in kinds(graph)

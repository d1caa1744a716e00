import numpy as np
import pytest
import torch
from torch import nn

from tests.support.ir import lowered, nodes_of, optimized
from torchferry.ir.nodes import Matmul


@pytest.mark.parametrize("is_tied", [False, True])
def test_a_lookup_reads_the_packed_weights_of_the_layer_that_it_is_tied_to(is_tied):
    embedding, head = nn.Embedding(70, 24), nn.Linear(24, 70, bias=False)
    if is_tied:
        head.weight = embedding.weight
    graph = optimized(lowered(nn.Sequential(embedding, head), torch.tensor([3, 69])))
    (node,) = nodes_of(graph, Matmul)
    others = (value for one in graph.nodes if one is not node for value in one.reads())
    (table,) = (value.data for value in others if value.data is not None)
    expected = node.weights.value.data[0] if is_tied else embedding.weight.detach()
    np.testing.assert_array_equal(table, expected)

import numpy as np
import pytest
import torch
from torch import nn

from tests.support.ir import kinds, lowered, optimized
from torchferry.ir.dtype import DType
from torchferry.passes.narrow_constants import narrow_constants


@pytest.mark.parametrize("is_exact", [False, True])
def test_weights_are_stored_in_16_bits_only_if_they_lose_nothing(is_exact):
    layer = nn.Linear(40, 32, bias=False)
    graph = optimized(lowered(layer.half().float() if is_exact else layer, torch.randn(2, 40)))
    narrow = narrow_constants(graph, [DType.float16])
    assert kinds(narrow) == ["Map"] * is_exact + ["Matmul"]
    (stored,) = (x for node in narrow.nodes for x in node.reads() if x.data is not None)
    assert stored.dtype == (DType.float16 if is_exact else DType.float32)
    np.testing.assert_array_equal(stored.data, graph.nodes[0].weights.value.data)

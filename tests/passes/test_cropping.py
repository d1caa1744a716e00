import pytest
import torch
from torch import nn

from tests.support.ir import before_and_after, lowered, nodes_of
from torchferry.ir.nodes import LayerNorm, Matmul

LAYERS = nn.Sequential(nn.Linear(6, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 6))


@pytest.mark.parametrize(
    ("pick", "rows"),
    [
        (lambda y: y[-1], 1),
        (lambda y: y[3:9], 6),
        (lambda y: y[1::5, 2], 4),
        (lambda y: (y[0], y.sum()), 20),
        (lambda y: y[y[0].argmax(0, keepdim=True)], 20),
    ],
)
def test_every_layer_computes_only_the_rows_that_are_read(pick, rows):
    graph = lowered(lambda x: pick(LAYERS(x)), torch.randn(20, 6))
    before, after = (
        [node.input.shape[-2] for node in nodes_of(one, Matmul | LayerNorm)]
        for one in before_and_after("cropping", graph)
    )
    assert (before, after) == ([20] * 3, [rows] * 3)

"""Rows that nothing reads are not computed, and the others stay right."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import torchferry
from tests.support.oracle import assert_runs_like, compile_and_compare, randomise_norms

pytestmark = pytest.mark.slow


class Layer(nn.Module):
    def __init__(self, pick, is_causal=False):
        super().__init__()
        self.query, self.key, self.out = (nn.Linear(16, 16) for _ in range(3))
        self.wide, self.narrow = nn.Linear(16, 400), nn.Linear(400, 16)
        self.norm, self.pick, self.is_causal = nn.LayerNorm(16), pick, is_causal

    def forward(self, x):
        q, k = (f(x).unflatten(2, (2, 8)).transpose(1, 2) for f in (self.query, self.key))
        mask = None if self.is_causal else x[:, None, :, :1] * x[:, None, None, :, 1]
        mixed = F.scaled_dot_product_attention(q, k, k, mask, is_causal=self.is_causal)
        x = self.norm(x + self.out(mixed.transpose(1, 2).flatten(2)))
        x = x * x.square().mean(-1, keepdim=True).rsqrt()
        return self.pick((x + self.narrow(F.gelu(self.wide(x)))).softmax(-1))


def flops(lib):
    return lib.signature["methods"][0]["flops"]


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("token", [0, -1])
def test_one_token_of_each_sequence_of_any_length(token, is_causal):
    model = randomise_norms(Layer(lambda x: x[:, token], is_causal))
    sizes = {0: Dim("b", min=1, max=3), 1: Dim("n", min=1, max=50)}
    lib = torchferry.compile(model, (torch.randn(2, 9, 16),), dynamic_shapes=[sizes])
    assert flops(lib) < 0.25 * 3 * 50 * 4 * 16 * 400
    for count, length in ((1, 1), (3, 50), (2, 7)):
        assert_runs_like(lib, model, torch.randn(count, length, 16))


@pytest.mark.parametrize(
    ("pick", "most_rows"),
    [
        (lambda x: x[0, 3:9], 6),
        (lambda x: x[1, 1::5, 2], 4),
        (lambda x: x[:, 4].sum(0), 2),
        (lambda x: (x[:, 0], x[:, 1]), 40),
        (lambda x: (x[0, 0], x.sum()), 40),
        (lambda x: x[0].diagonal(), 16),
        (lambda x: x[0, :5].flip(0), 5),
        (lambda x: x[:, :0], 40),
        (lambda x: x[0, x[1, :3].argmax(1)], 40),
    ],
)
def test_other_parts(pick, most_rows):
    lib = compile_and_compare(randomise_norms(Layer(pick)), lambda: (torch.randn(2, 20, 16),))
    assert flops(lib) < 250_000 + most_rows * 30_000

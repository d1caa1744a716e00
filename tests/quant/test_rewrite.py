"""Which layers each format quantizes, and how: on the IR, with no C compiled."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from torchferry.capture.export import Method, capture
from torchferry.ir.dtype import DType
from torchferry.ir.nodes import Matmul, QuantizeInput
from torchferry.lower import DECOMPOSITIONS, lower
from torchferry.passes import optimize


def traced(model, *args):
    (captured,) = capture(model.eval(), {"forward": Method(args)}, DECOMPOSITIONS)
    return captured.aten


def quantized(method, name, most_weights=None):
    (graph,) = optimize(lower([method], most_weights), name).methods
    return graph


def products(graph):
    return [node for node in graph.nodes if isinstance(node, Matmul)]


def formats(graph):
    """Of each product, by its number of columns."""
    return {p.shape[-1].most: p.quantization and p.quantization.format for p in products(graph)}


def constants(graph):
    return {value for node in graph.nodes for value in node.reads() if value.data is not None}


def float_shapes(graph):
    """Of the large constants that stay in float32."""
    floats = (value.data for value in constants(graph) if value.dtype == DType.float32)
    return sorted(data.shape for data in floats if data.size >= 1024)


class Layers(nn.Module):
    """Each has a number of columns of its own."""

    def __init__(self):
        super().__init__()
        self.linear, self.shallow = nn.Linear(32, 40), nn.Linear(15, 41)
        self.batched = nn.Parameter(torch.randn(2, 32, 42))
        self.convolution, self.few_channels = nn.Conv2d(32, 43, 3), nn.Conv2d(8, 44, 3)
        self.depthwise = nn.Conv2d(32, 32, 3, groups=32)
        self.infinite, self.huge = nn.Linear(32, 45), nn.Linear(32, 46)
        self.infinite.weight.data[0, 0], self.huge.weight.data[0, 0] = torch.inf, 1e6

    def forward(self, x, image):
        return (
            [layer(x) for layer in (self.linear, self.infinite, self.huge)],
            (self.shallow(x[..., :15]), x @ self.batched, x @ x.mT),
            (self.convolution(image), self.few_channels(image[:, :8]), self.depthwise(image)),
        )


@pytest.fixture(scope="module")
def layers():
    return traced(Layers(), torch.randn(2, 3, 32), torch.randn(1, 32, 5, 5))


@pytest.mark.parametrize(
    ("name", "widths"), [("int8", {40, 42, 43, 46}), ("int8-blocks", {40, 46}), ("int4", {40, 46})]
)
def test_a_format_takes_its_own_kinds_of_layer(layers, name, widths):
    every = {3, 32, *range(40, 47)}
    assert formats(quantized(layers, name)) == {n: name if n in widths else None for n in every}


def test_f16_takes_all_that_are_large_and_do_not_overflow(layers):
    graph = quantized(layers, "f16")
    widened = {node.output for node in graph.nodes if DType.float16 in types_read(node)}
    widths = {p.shape[-1].most for p in products(graph) if p.weights.value in widened}
    assert widths == {40, 42, 43, 44, 45}


def types_read(node):
    return {value.dtype for value in node.reads()}


class Tables(nn.Module):
    def __init__(self, rows=100):
        super().__init__()
        self.words, self.small = nn.Embedding(rows, 64), nn.Embedding(10, 64)
        self.angles = nn.Buffer(torch.randn(90, 64))
        self.gate, self.up = nn.Linear(64, 48), nn.Linear(64, 32)

    def forward(self, ids):
        x = self.words(ids) + self.small(ids) + self.angles[ids]
        return self.gate(x), self.up(x), F.linear(x, self.words.weight)


@pytest.fixture(scope="module")
def tables():
    return traced(Tables(), torch.randint(10, (4,)))


def test_a_tied_table_has_eight_bits_and_is_stored_once(tables):
    graph = quantized(tables, "int4")
    assert formats(graph) == {48: "int4", 32: "int4", 100: "int8-blocks"}
    (table,) = (value for value in constants(graph) if value.layout == "int8-blocks")
    assert sum(table in node.reads() for node in graph.nodes) == 2


def test_a_table_that_is_no_embedding_stays_exact_though_one_loop_reads_both(tables):
    assert float_shapes(quantized(tables, "int4")) == [(90, 64)]


def test_an_input_is_quantized_once_for_each_format(tables):
    steps = [node for node in quantized(tables, "int4").nodes if isinstance(node, QuantizeInput)]
    assert sorted(step.format for step in steps) == ["int4", "int8-blocks"]


def test_a_tied_table_that_is_split_is_still_stored_once():
    graph = quantized(traced(Tables(300), torch.randint(10, (4,))), "int4", 128 * 64)
    parts = [value for value in constants(graph) if value.layout == "int8-blocks"]
    assert sorted(len(part.data) for part in parts) == [3, 8, 8]  # in panels
    assert Counter(p.quantization.format for p in products(graph))["int8-blocks"] == 3


@pytest.mark.parametrize("name", ["int8", "int4", "f16"])
def test_layers_that_are_kept_in_float_keep_their_weights(name):
    model = nn.Sequential(nn.Embedding(100, 64), nn.Linear(64, 48))
    method = traced(model, torch.randint(10, (4,)))
    graph = quantized(replace(method, kept_in_float=frozenset(method.graph.nodes)), name)
    stored = np.concatenate([value.data.ravel() for value in constants(graph)])
    assert all(np.isin(weights.detach(), stored).all() for weights in model.parameters())


def by_the_operator(query, keys, values):
    return F.scaled_dot_product_attention(query, keys, values, enable_gqa=True)


def repeated(query, keys, values):
    return query, *(x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (keys, values))


def written_out(*parts):
    query, keys, values = repeated(*parts)
    return (query @ keys.mT / 4).softmax(-1) @ values


class Projections(nn.Module):
    def __init__(self, shared_heads, attend):
        super().__init__()
        widths = 6 * 16, shared_heads * 16, shared_heads * 16
        self.layers, self.attend = nn.ModuleList(nn.Linear(64, n) for n in widths), attend

    def forward(self, x):
        query, keys, values = (f(x).unflatten(2, (-1, 16)).transpose(1, 2) for f in self.layers)
        return self.attend(query, F.layer_norm(keys, [16]), values)


@pytest.mark.parametrize(
    ("shared_heads", "attend", "expected"),
    [
        (2, by_the_operator, "int8-blocks"),
        (2, lambda *parts: by_the_operator(*repeated(*parts)), "int8-blocks"),
        (3, written_out, "int8-blocks"),
        (6, by_the_operator, "int4"),
        (2, lambda *parts: parts, "int4"),
    ],
    ids=["grouped", "repeated", "written out", "not shared", "no attention"],
)
def test_keys_and_values_that_heads_share_get_eight_bits(shared_heads, attend, expected):
    graph = quantized(traced(Projections(shared_heads, attend), torch.randn(1, 5, 64)), "int4")
    found = [p.quantization.format for p in products(graph) if p.quantization]
    assert found == ["int4", expected, expected]

"""Attention shaders, with and without a cache, on the simulated GPU."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import torchferry
from tests.support.llm_models import VOCABULARY, tiny
from tests.support.metal.shader_runs import assert_gpu_matches, compiled, on_gpu
from tests.support.oracle import assert_matches

CONTEXT, CHUNK = 90, 40
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::torchferry.FallbackWarning")]


def attentions(query, keys, values, mask):
    attend = F.scaled_dot_product_attention
    query, keys, values = (x.transpose(1, 2) for x in (query, keys, values))
    return {
        "shared heads": attend(query, keys, values, enable_gqa=True),
        "causal": attend(query[:, :2], keys, values[..., :5], is_causal=True, scale=3.0),
        "masked": attend(query[:, 2:], keys, values, mask > 0),
        "biased": attend(query[:, :2, :1], keys, keys, mask[:, :, :1]),
    }


def attention_inputs(queries, keys):
    sizes = (2, queries, 4, 19), (2, keys, 2, 19), (2, keys, 2, 70), (2, 1, queries, keys)
    query, keys, values, mask = map(torch.randn, sizes)
    mask[0, 0, 1] = -1  # sees nothing
    mask[1, 0, 0, :-1] = -torch.inf  # sees nothing until the last chunk
    return query, keys, values, mask


def test_attention():
    queries, keys = Dim("queries", min=2, max=99), Dim("keys", min=2, max=200)
    shapes = {1: queries}, {1: keys}, {1: keys}, {2: queries, 3: keys}
    lib = compiled(attentions, attention_inputs(5, 7), shapes)
    calls = [attention_inputs(*sizes) for sizes in ((2, 2), (9, 64), (13, 131), (67, 3), (6, 70))]
    query, _, values, _ = calls[-1]
    query[1, 3, 0, 0] = values[0, 0, 1, 2] = torch.nan
    assert_gpu_matches(lib, attentions, calls)


def chunks(lengths):
    ids = torch.randint(VOCABULARY, (CONTEXT,))
    spans = itertools.pairwise([0, *itertools.accumulate(lengths)])
    return ids, [(ids[first:end], torch.tensor(first)) for first, end in spans]


def test_a_cache_is_filled_and_read_in_chunks():
    """They cross strips and windows, and fill the context. The heads are shared, and 10 wide."""
    # Both layers slide: the last computes a single query, which needs no mask.
    sizes = {"hidden_size": 40, "num_attention_heads": 4, "intermediate_size": 16}
    model = tiny("qwen2", max_window_layers=0, **sizes)
    lib = torchferry.compile_llm(model, CONTEXT, chunk=CHUNK, backend="metal")
    ids, calls = chunks([1, 2, 40, 20, 1, 1, 24, 1])
    with torch.no_grad():
        expected = model(ids[None]).logits[0, [start + len(own) - 1 for own, start in calls]]
    assert_matches(torch.stack([logits for (logits,) in on_gpu(lib, calls)]), expected)


def test_a_half_cache_with_wide_heads_holds_what_the_cpu_kernels_put_there():
    model = tiny("phi", num_hidden_layers=1, intermediate_size=16)
    lib = torchferry.compile_llm(model, CONTEXT, "f16", chunk=CHUNK, backend="metal")
    _, calls = chunks([3, 9, 1, 1])
    assert_gpu_matches(lib, lib.session(), calls)

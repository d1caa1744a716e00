"""A key or a value that a quantized build's float16 cache cannot hold."""

import pytest
import torch

import torchferry
from tests.support.llm_models import greedy, tiny
from tests.support.metal.runs import QUIET_ABOUT_THIS_MACHINE, assert_on_metal, call, run

LARGE_KEY, LARGE_VALUE = 1, 2
FOLLOWERS = range(20, 28)
"""Some of their queries point away from the large key, which an infinity would hide from them."""
pytestmark = [pytest.mark.slow, QUIET_ABOUT_THIS_MACHINE]


@pytest.fixture(scope="module")
@torch.no_grad()
def model():
    """Two tokens have a channel of their own, which only the keys or only the values read."""
    model = tiny("llama", num_hidden_layers=1, tie_word_embeddings=False)
    layer, table = model.model.layers[0], model.model.embed_tokens.weight
    attention = layer.self_attn
    table[:, :2] = 0
    table[LARGE_KEY, 0] = table[LARGE_VALUE, 1] = 1
    layer.input_layernorm.weight[:2] = 1e6
    for projection in (attention.q_proj, attention.k_proj, attention.v_proj):
        projection.weight[:, :2] = 0
    attention.k_proj.weight[7, 0] = attention.v_proj.weight[7, 1] = 0.5
    return model


@pytest.mark.parametrize(("quantize", "backend"), [("int8", "cpu"), ("f16", "reference")])
def test_an_overflow_is_an_error(model, quantize, backend):
    lib = torchferry.compile_llm(model, 16, quantize, backend=backend)
    for session in (lib.session(), lib.session(portable=True)):
        for prompt in [[LARGE_VALUE, 20], *([LARGE_KEY, token] for token in FOLLOWERS)]:
            with pytest.raises(torchferry.Error, match="float16 KV cache"):
                session(torch.tensor(prompt), torch.tensor(0))
        with pytest.raises(torchferry.Error, match="float16 KV cache"):
            session.generate_ids([20, LARGE_KEY, 21])
        assert session.generate_ids([20, 21], 1) == greedy(model, [20, 21], 1)


def test_and_on_metal(model):
    lib = torchferry.compile_llm(model, 16, "f16", backend="metal", weights="file")
    prompts = [[LARGE_VALUE, 20], *([LARGE_KEY, token] for token in FOLLOWERS), [20, 21]]
    result = run(lib, [call(prompt, 0, may_fail=True) for prompt in prompts])
    assert_on_metal(result)
    assert not any(result.outputs[:-1])
    assert [result.outputs[-1][0].argmax()] == greedy(model, [20, 21], 1)


def test_a_cache_that_the_build_finds_too_large_stays_in_float32():
    model = tiny("llama", num_hidden_layers=1).requires_grad_(False)
    attention = model.model.layers[0].self_attn
    attention.v_proj.weight *= 2**20
    attention.o_proj.weight /= 2**20
    with pytest.warns(UserWarning, match=r"the KV cache \(it would overflow\)"):
        lib = torchferry.compile_llm(model, 16, "int8")
    ids = torch.tensor([20, 21, 22])
    expected = model(ids[None]).logits[0, -1]
    assert (lib(ids, torch.tensor(0)) - expected).norm() < 0.05 * expected.norm()

"""Trained models from the hub, from text to text, against transformers."""

import functools

import pytest
import torch
import transformers

import torchferry
from tests.support import needs
from tests.support.llm_models import greedy
from tests.support.oracle import assert_matches

pytestmark = pytest.mark.slow

SMOLLM2, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
PROMPT = "Naïve café owners in Zürich say that the best way to cross a lake is"


@functools.cache
def compiled(identifier):
    lib = torchferry.compile_llm(f"hf:{needs.hub_model(identifier)}")
    model = transformers.AutoModelForCausalLM.from_pretrained(identifier, dtype=torch.float32)
    return lib, model, transformers.AutoTokenizer.from_pretrained(identifier)


@pytest.fixture(scope="module", autouse=True)
def released_afterwards():
    yield
    compiled.cache_clear()


@pytest.mark.parametrize(("identifier", "context"), [(SMOLLM2, 2048), (GPT2, 1024)])
def test_64_greedy_tokens_equal_transformers(identifier, context):
    lib, model, tokenizer = compiled(identifier)
    expected = greedy(model, tokenizer(PROMPT).input_ids)
    generation = lib.generate(PROMPT, max_tokens=64, stop_at_eos=False)
    assert list(generation.ids) == expected
    assert generation.text == tokenizer.decode(expected, skip_special_tokens=True)
    assert lib.signature["llm"]["context"] == context
    assert lib.signature["largest_buffer_bytes"] <= 256e6
    assert lib.signature["weights"]["bytes"] < 1.01 * 4 * model.num_parameters()


@torch.no_grad()
def test_a_prompt_of_more_than_one_chunk():
    lib, model, tokenizer = compiled(SMOLLM2)
    ids = torch.tensor(tokenizer(" ".join(f"Ferry {n} is late." for n in range(45))).input_ids)
    chunk = lib.signature["llm"]["chunk"]
    session = lib.session(threads=2)
    session(ids[:chunk], torch.tensor(0))
    expected = model(ids[None], logits_to_keep=1).logits[0, 0]
    assert_matches(session(ids[chunk:], torch.tensor(chunk)), expected)


def test_a_chat_keeps_its_cache_between_turns():
    lib, model, tokenizer = compiled(SMOLLM2)
    session, messages = (
        lib.session(),
        [{"role": "user", "content": "What is the capital of France?"}],
    )
    first = session.chat(messages, max_tokens=40)
    assert "Paris" in first.text
    assert first.finish_reason == "eos"
    messages += [
        {"role": "assistant", "content": first.text},
        {"role": "user", "content": "And of Italy?"},
    ]
    second = session.chat(messages, max_tokens=6)
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert list(second.ids) == greedy(model, prompt, 6)
    assert second.reused_tokens == first.prompt_tokens + len(first.ids) - 1

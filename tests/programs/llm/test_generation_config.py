"""A checkpoint's generation_config.json, against transformers' `generate`."""

import json

import pytest
import torch
import transformers

import torchferry
from tests.support import scripted_llm
from tests.support.llm_models import VOCABULARY, greedy, tiny
from torchferry import InputError, UnsupportedError, UsageError
from torchferry.programs.llm.capture.generation_config import generation_facts

PROMPT = [5, 9, 2, 77]


def facts_of(tokenizer=None, **settings):
    model = tiny("gpt2", num_hidden_layers=1, eos_token_id=1)
    vars(model.generation_config).update(settings)
    return generation_facts(model, tokenizer)


def test_a_folders_settings_give_transformers_tokens(tmp_path):
    model = tiny("llama", num_hidden_layers=1, eos_token_id=0)
    plain = greedy(model, PROMPT, 8)
    model.save_pretrained(tmp_path)
    settings = {
        "repetition_penalty": 0.7,
        "no_repeat_ngram_size": 2,
        "max_length": 30,
        "min_new_tokens": 9,
        "eos_token_id": list(range(100, 120)),
        "suppress_tokens": list(range(20, 60)),
        "begin_suppress_tokens": list(range(120, 200)),
        "bad_words_ids": [[first, then] for first in range(60, 100) for then in range(60, 100)],
        "temperature": 5.0,  # it has no effect without do_sample
    }
    (tmp_path / "generation_config.json").write_text(json.dumps(settings))
    lib = torchferry.compile_llm(tmp_path, 48)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)

    def expected(prompt, **options):
        return model.generate(torch.tensor([prompt]), **options)[0, len(prompt) :].tolist()

    reasons = set()
    for prompt in [PROMPT, *([first, 70, 3, 70] for first in range(0, 200, 10))]:
        found = lib.generate_ids(prompt)
        assert found == expected(prompt)
        reasons.add(found.finish_reason)
    assert reasons == {"eos", "max_tokens"}
    assert lib.generate_ids(PROMPT, 8) != plain
    found = lib.generate_ids(PROMPT, 40, repetition_penalty=1)
    assert found == expected(PROMPT, max_new_tokens=40, repetition_penalty=1.0)
    with pytest.raises(InputError, match="max_length is 30: give max_tokens"):
        lib.generate_ids([1] * 30)

    (tmp_path / "generation_config.json").write_text('{"do_sample": true,}')
    with pytest.raises(UsageError, match=r"generation_config\.json is not valid JSON"):
        torchferry.compile_llm(tmp_path)


def test_a_checkpoint_that_samples():
    settings = {"temperature": 2.0, "top_p": 0.95, "min_p": 0.6, "max_new_tokens": 20}
    facts = facts_of(do_sample=True, **settings)
    lib = scripted_llm.compile_scripted(VOCABULARY, 24, 4, **facts | {"eos": ()})
    for slope, kept in [(1000, 48), (10, 11)]:  # transformers' own top_k and top_p; then min_p
        logits = -torch.arange(VOCABULARY) / slope
        lib.script(logits.expand(24, -1), 0.0)
        warpers = transformers.LogitsProcessorList(
            [
                transformers.TemperatureLogitsWarper(2.0),
                transformers.TopKLogitsWarper(50),
                transformers.TopPLogitsWarper(0.95),
                transformers.MinPLogitsWarper(0.6),
            ]
        )
        possible = warpers(None, logits[None])[0].isfinite().nonzero().flatten().tolist()
        drawn = [token for seed in range(40) for token in lib.generate_ids([0], seed=seed)]
        assert (len(drawn), len(possible)) == (800, kept)
        assert sorted(set(drawn)) == possible
    assert lib.generate_ids([0], None, temperature=0) == [0] * 23


def test_end_tokens_are_the_generation_configs_alone():
    assert facts_of(eos_token_id=[7, 3])["eos"] == [3, 7]
    assert facts_of(eos_token_id=None)["eos"] == [1]


@pytest.mark.parametrize(
    "settings",
    [
        {"num_beams": 4},
        {"typical_p": 0.5, "do_sample": True},
        {"forced_eos_token_id": 0},
        {"sequence_bias": [[[1], 2.0]]},
        {"stop_strings": ["a"]},
    ],
)
def test_what_is_not_followed_is_refused_by_name(settings):
    with pytest.raises(UnsupportedError, match=next(iter(settings))):
        facts_of(**settings)


def test_settings_that_change_nothing_are_no_obstacle():
    assert facts_of(num_beams=1, typical_p=0.5, length_penalty=2.0) == facts_of()
    with pytest.raises(UsageError, match="top_p=7"):
        facts_of(top_p=7)

"""A checkpoint's tokenizer is that of its tokenizer.json, whatever class its settings name."""

import json
import random

import pytest
from transformers import AutoTokenizer

from tests.support.tokenizer_kinds import FRAGMENTS, TRAINED, compiled, wrapped
from torchferry.programs.llm.capture.tokenizer_files import read_tokenizer
from torchferry.programs.llm.tokenizer import build

TEXTS = ["".join(random.Random(seed).choices(FRAGMENTS, k=30)) for seed in range(40)]


def saved(backend, folder, **settings):
    wrapped(backend).save_pretrained(folder)
    backend.save(str(folder / "tokenizer.json"))
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    return str(folder)


def test_the_files_steps_come_before_those_of_the_class(tmp_path):
    backend = TRAINED["llama3"]()
    expected = [backend.encode(one).ids for one in TEXTS]
    # transformers applies none of these three to a plain call.
    backend.enable_truncation(3)
    backend.enable_padding(length=200)
    settings = {"tokenizer_class": "GPT2Tokenizer", "clean_up_tokenization_spaces": True}
    folder = saved(backend, tmp_path, **settings)
    assert AutoTokenizer.from_pretrained(folder)(TEXTS).input_ids != expected
    tokenizer = read_tokenizer(folder)
    library = compiled(build.extension(tokenizer))
    assert [library.encode(one) for one in TEXTS] == tokenizer(TEXTS).input_ids == expected
    spaced = library.encode("a , b .")
    assert library.decode(spaced) == tokenizer.decode(spaced) == "<s>a , b ."


def test_a_class_of_another_family_does_not_replace_them_either(tmp_path):
    backend = TRAINED["qwen2"]()
    tokenizer = read_tokenizer(saved(backend, tmp_path, tokenizer_class="LlamaTokenizer"))
    ids = tokenizer(TEXTS).input_ids
    assert ids == [backend.encode(one).ids for one in TEXTS]
    assert tokenizer.decode(ids) == backend.decode_batch(ids, skip_special_tokens=False)


@pytest.mark.parametrize("legacy", [False, True])
def test_the_settings_say_where_sentencepieces_mark_goes(legacy, tmp_path):
    folder = saved(TRAINED["llama2"](), tmp_path, tokenizer_class="LlamaTokenizer", legacy=legacy)
    texts = ["a</s>the", " the", *TEXTS]
    expected = AutoTokenizer.from_pretrained(folder)(texts).input_ids
    assert read_tokenizer(folder)(texts).input_ids == expected

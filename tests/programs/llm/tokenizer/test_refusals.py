"""Tokenizers and chat templates that cannot be compiled are refused, with the reason."""

import re

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre
from transformers import ByT5Tokenizer, PreTrainedTokenizerFast

from torchferry.errors import UnsupportedError
from torchferry.programs.llm.tokenizer import build

BYTES = {spelling: number for number, spelling in enumerate(sorted(pre.ByteLevel.alphabet()))}
EACH = "{% for m in messages %}BODY{% endfor %}"


def tokenizer_with(model=None, template=None, **stages):
    backend = Tokenizer(model or models.BPE(BYTES, []))
    stages = {"pre_tokenizer": pre.ByteLevel(), "decoder": decoders.ByteLevel(), **stages}
    for stage, step in stages.items():
        setattr(backend, stage, step)
    return PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=template)


def split_by(pattern):
    return pre.Sequence([pre.Split(Regex(pattern), "isolated"), pre.ByteLevel(use_regex=False)])


@pytest.mark.parametrize(
    ("parts", "name"),
    [
        ({"model": models.WordPiece({"a": 0}, unk_token="a")}, "a WordPiece model"),
        ({"model": models.Unigram([("a", 0.0)], 0)}, "a Unigram model"),
        ({"model": models.WordLevel({"a": 0}, "a")}, "a WordLevel model"),
        ({"model": models.BPE(BYTES, [], dropout=0.5)}, "option dropout=0.5"),
        ({"model": models.BPE(BYTES, [], end_of_word_suffix="</w>")}, "end_of_word_suffix"),
        ({"normalizer": normalizers.NFKC()}, "the normalizer NFKC"),
        ({"normalizer": normalizers.Lowercase()}, "the normalizer Lowercase"),
        ({"pre_tokenizer": pre.Whitespace()}, "the pre-tokenizer Whitespace"),
        ({"pre_tokenizer": None}, "no ByteLevel pre-tokenizer"),
        ({"pre_tokenizer": split_by("[a-z]+")}, r"a Split by the pattern \[a-z\]\+"),
        ({"post_processor": processors.BertProcessing(("a", 1), ("b", 2))}, "BertProcessing"),
        ({"decoder": decoders.Metaspace()}, "the decoder Metaspace"),
    ],
)
def test_other_kinds(parts, name):
    with pytest.raises(UnsupportedError, match=name):
        build.extension(tokenizer_with(**parts))


@pytest.mark.parametrize(
    "settings",
    [
        ["split_special_tokens"],
        [
            "clean_up_tokenization_spaces",
            "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output",
        ],
    ],
)
def test_settings_that_change_ids_or_text(settings):
    tokenizer = tokenizer_with()
    for name in settings:
        setattr(tokenizer, name, True)
    with pytest.raises(UnsupportedError, match=settings[0]):
        build.extension(tokenizer)


def test_a_tokenizer_written_in_python():
    with pytest.raises(UnsupportedError, match="the class ByT5Tokenizer"):
        build.extension(ByT5Tokenizer())


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("{{ m.content | upper }}", "changes, repeats or drops a user's message"),
        ("{{ m.content }}{{ m.content }}", "changes, repeats or drops"),
        ("{{ raise_exception('No chat') }}", "fails on one message: .*No chat"),
        ("{% if %}", "fails on one message: TemplateSyntaxError"),
        ("{{ strftime_now('%Y') }}{{ m.content }}", "asks for the date"),
        ("{{ loop.index }}: {{ m.content }}", "does more than put fixed text around"),
        ("{{ m.content.split('</think>')[-1] }}", "does more than .*</think>"),
        ("{{ m.content | replace('\\r\\n', '\\n') }}", "does more than"),
        ("{{ m.content[:5000] }}", "does more than"),
        ("{{ '!' if loop.index == 50 }}{{ m.content }}", "does more than .* messages"),
    ],
)
def test_templates_that_are_more_than_fixed_text(body, reason):
    facts = build.extension(tokenizer_with(template=EACH.replace("BODY", body))).facts["text"]
    assert not facts["has_chat"]
    assert re.search(reason, facts["no_chat"]), facts["no_chat"]


def test_a_special_token_that_merges_lead_to():
    model = models.BPE({**BYTES, "##": 256}, [("#", "#")])
    tokenizer = tokenizer_with(model, EACH.replace("BODY", "##{{ m.content }}"))
    tokenizer.add_tokens([AddedToken("##", special=True)], special_tokens=True)
    reason = build.extension(tokenizer).facts["text"]["no_chat"]
    assert reason == "plain text gives its template's token '##'"

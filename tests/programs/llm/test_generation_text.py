"""Streaming, stop sequences and chats, on a model whose words the test dictates."""

import re
import subprocess
from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import ROOT, needs
from tests.support.needs import tool
from tests.support.scripted_llm import compile_scripted
from tests.support.source import STRICT, run
from tests.support.tokenizer_kinds import FRAGMENTS, byte_level, with_fallback, wrapped
from torchferry import InputError
from torchferry.programs.llm import tokenizer

CONTEXT, CHUNK = 96, 16
TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
MAIN = """
#include "app.c"

int main(int count, char **texts) {
    const tf_api *api = tiny_api();
    tf_weights weights = {.size = sizeof weights, .kind = TF_WEIGHTS_PATH, .path = texts[1]};
    tf_model *model;
    tf_session *session;
    tf_error error;
    if (api->model_open(&weights, &model, &error)) return 1;
    if (api->session_open(model, NULL, &session, &error)) return 1;
    for (int at = 2; at < count; at++) {
        if (continue_text(session, texts[at], &error)) fputs(error.message, stdout);
        putchar(0xFF);
    }
    api->session_close(session);
    api->model_close(model);
}
"""


class Puppet:
    def __init__(self, backend):
        self.tokenizer = wrapped(backend, TEMPLATE)
        self.size, self.eos = len(self.tokenizer), self.tokenizer.eos_token_id
        extension = tokenizer.extension(self.tokenizer)
        self.lib = compile_scripted(self.size, CONTEXT, CHUNK, [self.eos], extension, "tiny")

    def ids(self, words):
        return self.tokenizer.encode(words, add_special_tokens=False)

    def decode(self, ids):
        return self.tokenizer.backend_tokenizer.decode(ids, skip_special_tokens=True)

    def dictate(self, ids, prompt):
        rows = torch.zeros(CONTEXT, self.size)
        rows[torch.arange(len(ids)) + len(prompt) - 1, ids] = 1
        self.lib.script(rows, 0.0)

    def say(self, ids, **options):
        self.dictate(ids, self.lib.encode("a"))
        return self.lib.generate("a", len(ids), **options)


@cache
def puppet_of(make_tokenizer):
    return Puppet(make_tokenizer())


@pytest.fixture(scope="module", params=[byte_level, with_fallback])
def puppet(request):
    return puppet_of(request.param)


@pytest.fixture
def one():
    return puppet_of(with_fallback)


def answers(puppet):
    """Text, which may be cut anywhere, among single bytes and special tokens."""
    words = st.sampled_from([*FRAGMENTS, "\U0001f6a2", "\u6e2f", "<s>"]).map(puppet.ids)
    runs = st.lists(words | st.lists(st.integers(3, 255), max_size=2), min_size=1, max_size=12)
    return runs.map(lambda parts: [x for part in parts for x in part]).filter(bool)


@settings(max_examples=80)
@given(st.data())
def test_pieces_add_up_to_the_tokenizers_decoding(puppet, data):
    ids, before = data.draw(answers(puppet)), puppet.ids("a")
    ids = ids[: len(ids) - data.draw(st.integers(0, min(2, len(ids) - 1)))]
    generation = puppet.say(ids)
    pieces = list(generation)
    assert "a" + "".join(pieces) == puppet.decode(before + ids).removeprefix(" ")
    assert all(pieces)
    assert (generation.ids, generation.finish_reason) == (ids, "max_tokens")

    messages = [{"role": "user", "content": "a"}]
    puppet.dictate([*ids, puppet.eos], puppet.lib.encode_chat(messages))
    reply = puppet.lib.chat(messages)
    assert (reply.text, reply.finish_reason) == (puppet.decode(ids), "eos")


@settings(max_examples=80)
@given(st.data())
def test_an_answer_ends_before_the_first_stop_to_be_complete(puppet, data):
    texts = st.text("ab \n\u6e2f\U0001f6a2", min_size=1, max_size=4)
    parts = data.draw(st.lists(texts, min_size=1, max_size=4))
    stops = data.draw(st.lists(texts, max_size=3))
    ids, before = [x for part in parts for x in puppet.ids(part)], puppet.ids("a")
    for count in range(1, len(ids) + 1):
        shown = puppet.decode(before + ids[:count]).removeprefix(" ")[1:]
        if places := [shown.index(stop) for stop in stops if stop in shown]:
            break
    generation = puppet.say(ids, stop=stops)
    assert "".join(generation) == shown[: min(places, default=None)]
    assert generation.ids == ids[:count]
    assert generation.finish_reason == ("stop" if places else "max_tokens")


def test_text_is_held_back_no_longer_than_it_must_be():
    puppet = puppet_of(byte_level)
    ids = [x for letter in "a\U0001f6a2bac" for x in puppet.ids(letter)]
    generation = puppet.say(ids, stop="bab")
    assert len(puppet.ids("\U0001f6a2")) > 1
    assert [(piece, len(generation.ids)) for piece in generation] == [
        ("a", 1),
        ("\U0001f6a2", len(ids) - 3),
        ("bac", len(ids)),
    ]


def test_a_chat_runs_only_what_is_new_and_its_special_spellings_stay_text(one):
    messages = [{"role": "system", "content": "be"}, {"role": "user", "content": "a</s>"}]
    first, words = one.lib.encode_chat(messages), one.ids("the")
    assert first.count(one.eos) == 2
    one.lib.reset()
    one.dictate([*words, one.eos], first)
    messages += [{"role": "assistant", "content": one.lib.chat(messages).text}]
    messages += [{"role": "user", "content": "more"}]
    reply = one.lib.chat(messages, 1)
    assert len(reply.ids) == 1
    assert reply.prompt_tokens == len(one.lib.encode_chat(messages))
    assert reply.reused_tokens >= len(first)
    assert one.lib.work() == len(first) + len(words) + reply.prompt_tokens - reply.reused_tokens


def test_cancelling_and_replacing(one):
    ids = one.ids("a b d e l m")
    generation = one.say(ids)
    first = next(generation)
    one.lib.cancel()
    assert (list(generation), generation.text, generation.finish_reason) == ([], first, "cancelled")
    older = one.say(ids)
    next(older)
    assert one.say(ids).ids == ids
    with pytest.raises(InputError, match="a newer generation has replaced this one"):
        next(older)
    unread = one.say(ids)
    one.say(ids)
    for _ in range(2):
        with pytest.raises(InputError, match="a newer generation has replaced this one"):
            _ = unread.text


def user(content):
    return [{"role": "user", "content": content}]


@pytest.mark.parametrize(
    ("method", "prompt", "options", "message"),
    [
        ("generate", "", {}, "the prompt is empty"),
        ("generate", b"a\xe4\xbd", {}, "invalid UTF-8 at byte 1"),
        ("generate", "a\ud800", {}, "character 1 is a lone surrogate"),
        ("generate", "\u6e2f" * 40, {}, "has 121 tokens, but the context holds 96"),
        ("generate", b"\xff" * 24577, {}, "has 24577 bytes, but the context holds 96 tokens"),
        ("chat", user("a" * 24577), {}, "has 24577 bytes"),
        ("generate", [1], {}, "expected text, got list"),
        ("generate", "a", {"stop": ["b", ""]}, "sequence 1 is empty"),
        ("generate", "a", {"stop": b"\xff"}, "sequence 0 is not valid UTF-8"),
        ("generate", "a", {"stop": "b" * 4097}, "at most 256 sequences, of 4096 bytes"),
        ("generate", "a", {"stop": ["b"] * 257}, "at most 256 sequences"),
        ("chat", [], {}, "a chat needs a message"),
        ("chat", "hello", {}, "expected a list of"),
        ("chat", user(b"\xc0"), {}, "UTF-8"),
        ("chat", user(None), {}, r"messages\[0\]: expected text"),
        ("chat", user("\u6e2f" * 40), {}, "the context holds 96"),
        ("chat", [{"role": "tool", "content": "a"}], {}, "system, user, assistant, got 'tool'"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_bad_input_leaves_a_generation_going(one, method, prompt, options, message):
    ids = one.ids("a b d")
    generation = one.say(ids)
    next(generation)
    with pytest.raises(InputError, match=message):
        getattr(one.lib, method)(prompt, **options)
    list(generation)
    assert generation.ids == ids


def test_the_manuals_c_example_under_sanitizers(one, tmp_path):
    """Unscripted, all tokens are as likely, so the text is full of broken characters."""
    launcher = needs.sanitized("address,undefined")
    (example,) = re.findall(r"(?s)```c\n(.*?)```", (ROOT / "docs/guides/llm.md").read_text())
    for name, source in one.lib.sources.items():
        (tmp_path / name).write_text(source)
    units = [*tmp_path.glob("*.c"), "main.c", ROOT / "tests/runtime/exact_memory.c"]
    (tmp_path / "app.c").write_text(example)
    (tmp_path / "main.c").write_text(MAIN)
    flags = f"{STRICT} -fsanitize=address,undefined -fno-sanitize-recover=all -fwrapv -pthread"
    wraps = "-Wl,--wrap=tf_os_allocate,--wrap=tf_os_release"
    run(tool("gcc"), *flags.split(), "-I.", *units, wraps, "-lm", "-o", "app", cwd=tmp_path)

    prompts = [b"the", b"", b"\xff", "\u6e2f".encode() * 30, b"the"]
    command = [*launcher, tmp_path / "app", one.lib.weights_file]
    printed = subprocess.check_output([*command, *prompts], timeout=300).split(b"\xff")[:-1]
    options = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "repetition_penalty": 1.1}
    short, cut = (one.lib.session().generate(prompts[at], 24, seed=7, **options) for at in (0, 3))
    errors = ["the prompt is empty", "text: invalid UTF-8 at byte 0"]
    assert [part.decode() for part in printed] == [short.text, *errors, cut.text, short.text]
    assert (short.finish_reason, cut.finish_reason) == ("max_tokens", "context")

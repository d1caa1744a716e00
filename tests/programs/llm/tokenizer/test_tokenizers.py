"""Compiled tokenizers against Hugging Face's. One file, so that the libraries are shared."""

import random
import re
import struct
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import LlamaTokenizer, Qwen2Tokenizer

from tests.support import needs
from tests.support.tokenizer_kinds import (
    FRAGMENTS,
    REAL,
    TEMPLATES,
    TRAINED,
    artifact_of,
    compiled,
    kind,
)
from torchferry.errors import InputError, MismatchError
from torchferry.programs.llm import tokenizer
from torchferry.programs.llm.tokenizer.procedures import ROLES

SYSTEM, USER, ASSISTANT = range(3)
SERVER = Path(__file__).with_name("serve.c")
GCC = [
    *("gcc", "-std=gnu11", "-Wall", "-Wextra", "-Werror", "-ffunction-sections"),
    *("-fsanitize=address,undefined", "-fno-sanitize-recover=all"),
]

every_template = pytest.mark.parametrize("name", ["smollm2", *TEMPLATES])
every_kind = pytest.mark.parametrize("name", [*REAL, *TRAINED])


def fragments_for(real):
    added = [token.content for token in real.added_tokens_decoder.values()][-14:]
    return [*FRAGMENTS, *added, *added, *(token[:-1] for token in added), *" " * 8]


def assert_encodes_alike(real, ours, sample, add=True, parse=True):
    ids = real.encode(sample, add_special_tokens=add, split_special_tokens=not parse, verbose=False)
    assert ours.encode(sample, add, parse) == ids, ascii(sample[:200])
    return ids


def assert_decodes_alike(real, ours, ids, skip):
    assert ours.decode(ids, skip) == real.decode(ids, skip_special_tokens=skip), ids


@every_kind
def test_any_text(name):
    real, _, ours = kind(name)
    pieces = st.sampled_from(fragments_for(real)) | st.text(
        st.characters(codec="utf-8"), max_size=4
    )

    @settings(max_examples=40)
    @given(st.lists(pieces, max_size=12).map("".join), st.booleans(), st.booleans())
    def holds(sample, add, parse):
        assert_decodes_alike(real, ours, assert_encodes_alike(real, ours, sample, add, parse), add)

    holds()


@every_kind
def test_dense_mixtures_of_what_is_hard(name):
    """Hypothesis is too slow to draw this many."""
    real, extension, ours = kind(name)
    generator, fragments = random.Random(1), fragments_for(real)
    vocabulary = extension.facts["text"]["vocabulary"]
    tokens = [*range(300), *list(real.added_tokens_decoder) * 4]
    tokens += generator.sample(range(vocabulary), 200)
    for turn in range(300):
        few = generator.sample(fragments, generator.choice([3, 8, 40]))
        sample = "".join(generator.choices(few, k=generator.randrange(40)))
        assert_encodes_alike(real, ours, sample, turn % 2 == 0, turn % 3 > 0)
        ids = generator.choices(tokens, k=generator.randrange(8))
        assert_decodes_alike(real, ours, ids, turn % 2 == 0)
    tokenizer.check(real, extension, ours.run)


@pytest.mark.parametrize(("name", "family"), [("phi3", LlamaTokenizer), ("qwen2", Qwen2Tokenizer)])
def test_the_steps_that_a_family_class_sets_up(name, family, tmp_path):
    """These classes keep a file's vocabulary, but bring their own steps."""
    kind(name)[0].save_pretrained(tmp_path)
    real = family.from_pretrained(tmp_path)
    extension = tokenizer.extension(real)
    assert extension.facts["text"]["has_chat"]
    tokenizer.check(real, extension, compiled(extension).run)


def test_the_check_tells_tokenizers_apart():
    real, extension, _ = kind("llama2")
    with pytest.raises(MismatchError, match="differs from the real one in encoding"):
        tokenizer.check(real, extension, kind("metaspace-first")[2].run)


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        ("gpt2", "a"),
        ("llama2", "ab"),
        ("llama3", " "),
        ("llama3", "1"),
        ("phi3", "<|end|>  "),
        ("qwen2", "\u0301\u0323"),
    ],
)
def test_one_long_run(name, unit):
    """In quadratic time, each would take minutes."""
    real, _, ours = kind(name)
    sample = unit * (200_000 // len(unit)) + "x"
    ids = real.backend_tokenizer.encode_batch_fast([sample])[0].ids
    assert ours.encode(sample) == ids


@pytest.mark.parametrize(
    "bad",
    [b"\x80", b"\xc0\xaf", b"\xe0\x9f\xbf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe4\xbd"],
)
def test_invalid_utf8(bad):
    real, _, ours = kind("smollm2")
    data, one = np.frombuffer(b"caf\xc3\xa9" + bad, np.uint8), np.array(1)
    with pytest.raises(InputError, match=r"^text: invalid UTF-8 at byte 5$"):
        ours.run("text.encode", [data, one, one])
    with pytest.raises(InputError, match=r"^message 1: invalid UTF-8 at byte 4$"):
        ours.run("text.chat", [np.array([0, 1]), data, np.array([1, len(data)]), one])
    assert_encodes_alike(real, ours, "still usable")


def test_bad_arguments():
    _, _, ours = kind("smollm2")
    for number in (-1, 49152, 2**32):
        with pytest.raises(InputError, match=f"expected 0 to 49151, got {number} at position 1"):
            ours.decode([5, number])
    with pytest.raises(InputError, match="add_special: expected 0 to 1, got 2"):
        ours.encode("a", 2)
    huge, one = np.broadcast_to(np.uint8(97), 2**28 + 1), np.array(1)
    with pytest.raises(InputError, match="expected at most 268435456 bytes"):
        ours.run("text.encode", [huge, one, one])
    for roles, ends, complaint in [
        ([], [], "a chat needs a message"),
        ([3], [4], "roles: expected 0 .* got 3 for message 0"),
        ([1], [3], "ends: expected 4 to 4, got 3"),
        ([1, 2, 1], [2, 1, 4], "ends: expected 2 to 4, got 1 for message 1"),
        ([1, 2], [9, 4], "ends: expected 0 to 4, got 9"),
        ([1, 2], [4], r"ends: expected int64\[2\]"),
    ]:
        inputs = np.array(roles, np.int64), np.zeros(4, np.uint8), np.array(ends, np.int64), one
        with pytest.raises(InputError, match=complaint):
            ours.run("text.chat", inputs)


def rendered(real, messages, add_prompt=True):
    """On the day that the one template with a date takes when there is no clock."""
    turns = [{"role": ROLES[role], "content": content} for role, content in messages]
    options = {"tokenize": False, "add_generation_prompt": add_prompt}
    source = real.chat_template.replace("strftime_now('%d %b')", "'26 Jul'")
    return real.apply_chat_template(turns, chat_template=source, **options)


@every_template
def test_chats(name):
    real, extension, ours = kind(name)
    assert extension.facts["text"]["has_chat"]
    generator = random.Random(2)
    plain = [fragment for fragment in FRAGMENTS if fragment != "<"]
    for turn in range(60):
        roles = [SYSTEM] * (turn % 2) + ([USER, ASSISTANT] * 7)[: generator.randint(1, 14)]
        messages = [(r, "{}.{}{}".format(*generator.choices(plain, k=3))) for r in roles]
        expected = real.encode(rendered(real, messages, turn % 3 > 0), add_special_tokens=False)
        assert ours.chat(messages, turn % 3 > 0) == expected, ascii(messages)


@every_template
def test_control_tokens_in_a_message_stay_text(name):
    real, _, ours = kind(name)
    added = real.added_tokens_decoder
    roles = [SYSTEM, USER, ASSISTANT, USER]
    honest = [number for number in ours.chat([(role, "Hi") for role in roles]) if number in added]
    controls = {*honest, *(number for number, token in added.items() if token.special)}
    assert honest
    for spelling in (added[number].content for number in controls):
        messages = [(role, f"{spelling}a{spelling} {spelling[:-1]}") for role in roles]
        ids = ours.chat(messages)
        assert [number for number in ids if number in controls] == honest, spelling
        # Tokens may take the spaces beside them.
        assert "".join(real.decode(ids).split()) == "".join(rendered(real, messages).split())


@pytest.mark.parametrize(
    ("name", "messages", "complaint"),
    [
        ("gpt2", [(USER, "a")], "cannot chat: its tokenizer has no chat template"),
        ("llama2", [(ASSISTANT, "a")], "message 0: .* does not take an assistant message first"),
        ("llama2", [(USER, "a")] * 2, "message 1: .* a user message here, after a user message"),
        ("llama2", [(SYSTEM, "a")], "does not let this chat end with a system message"),
        ("llama2", [(SYSTEM, "a"), (USER, " ")], "message 1: .* needs some text here"),
        ("phi3", [(SYSTEM, ""), (USER, "a")], "message 0: .* needs some text here"),
    ],
)
def test_chats_that_a_template_cannot_take(name, messages, complaint):
    with pytest.raises(InputError, match=complaint):
        kind(name)[2].chat(messages)


def test_under_sanitizers(tmp_path):
    """Between them, these two take every stage."""
    launcher = needs.sanitized("address,undefined")
    for name in ("qwen2", "phi3"):
        real, extension, _ = kind(name)
        sources = artifact_of(extension).sources
        # Buffers start with no room to spare, and so have to grow at every step.
        sources["text_work.c"], count = re.subn(r"(ROOM) 1024", r"\1 1", sources["text_work.c"])
        assert count == 1
        for file, content in sources.items():
            (tmp_path / file).write_text(content, "utf-8")
        if name == "qwen2":
            units = ["procedure.c", "message.c", "arguments.c", *tmp_path.glob("text_*.c"), SERVER]
            subprocess.run([*GCC, "-I.", "-c", *units], cwd=tmp_path, check=True)
        objects = [*tmp_path.glob("*.o"), "model_text.c", "-Wl,--gc-sections"]
        subprocess.run([*GCC, *objects, "-o", name], cwd=tmp_path, check=True)
        command = [*launcher, tmp_path / name]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            run = partial(ask, server)
            tokenizer.check(real, extension, run)
            cut_short = np.frombuffer(b"a\xf0\x9f", np.uint8)
            with pytest.raises(InputError):
                run("text.encode", [cut_short, np.array(1), np.array(1)])
        assert server.returncode == 0


def ask(server, procedure, inputs):
    """See serve.c."""
    number = ["text.encode", "text.decode", "text.chat"].index(procedure)
    server.stdin.write(struct.pack("2q", number, len(inputs)))
    for array in inputs:
        server.stdin.write(struct.pack("3q", array.itemsize, array.ndim, array.size))
        server.stdin.write(array.tobytes())
    server.stdin.flush()
    status, size = struct.unpack("2q", server.stdout.read(16))
    if status:
        raise InputError(status)
    return [np.frombuffer(server.stdout.read(size), np.uint8 if number == 1 else np.int64)]

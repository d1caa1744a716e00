"""A small checkpoint through the command line, into a wheel, and onto an emulated iPhone."""

import functools
import io
import json
import os
import pty
import signal
import sys

import numpy as np
import pytest
import torch

import torchferry
from tests.support.llm_models import tiny
from tests.support.needs import runner_or_skip
from tests.support.tokenizer_kinds import byte_level, wrapped
from tests.support.wheels import interpreter, run_script, unpack
from torchferry import terminal
from torchferry.cli.app import run_command
from torchferry.emulate import Call
from torchferry.targets import TARGETS

pytestmark = pytest.mark.slow

CONTEXT, TEXT = 96, "the sev\u6e2f 123"
TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)


class Checkpoint:
    def __init__(self, folder, template):
        self.folder, self.tokenizer = folder, wrapped(byte_level(), template)
        self.model = tiny("llama", vocab_size=len(self.tokenizer), num_hidden_layers=1)
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def after(self, ids, count):
        """What transformers generates."""
        all_ids = self.model.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)
        return all_ids[0, len(ids) :].tolist()

    def text_after(self, ids, count):
        return self.tokenizer.backend_tokenizer.decode(self.after(ids, count))

    def reply(self, messages, count):
        rendered = self.tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=False
        )
        return self.text_after(self.tokenizer.encode(rendered, add_special_tokens=False), count)


def turn(role, content):
    return {"role": role, "content": content}


def printed(*answers):
    return "".join("\t".join(map(terminal.printable, x.split("\t"))) + "\n" for x in answers)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return Checkpoint(tmp_path_factory.mktemp("models") / "Tiny-Chat", TEMPLATE)


@pytest.fixture(scope="module", autouse=True)
def compile_once():
    """Commands with the same options share a library."""
    real = torchferry.compile_llm
    cached = functools.cache(lambda model, *args, **kwargs: real(f"hf:{model}", *args, **kwargs))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            torchferry,
            "compile_llm",
            lambda model, *args, progress=None, **kwargs: cached(
                model.removeprefix("hf:"), *args, **kwargs
            ),
        )
        yield


@pytest.fixture
def lib(checkpoint):
    return torchferry.compile_llm(f"hf:{checkpoint.folder}", CONTEXT)


@pytest.fixture
def command(checkpoint, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments, stdin=b"", status=0, model=f"hf:{checkpoint.folder}"):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin), "cp1252"))
        capsys.readouterr()
        actual = run_command([name, str(model), "--context", str(CONTEXT), *map(str, arguments)])
        result = capsys.readouterr()
        assert actual == status, result.err
        return result

    return run


def test_a_prompt_gets_transformers_reply(command, checkpoint):
    expected = checkpoint.reply([turn("system", "be"), turn("user", TEXT)], 9)
    options = "--prompt", TEXT, "--system", "be", "--max-tokens", 9
    result = command("run", *options, model=checkpoint.folder)
    assert result.out == printed(expected)
    assert "stopped at --max-tokens" in result.err
    stop = expected[-3:]
    assert command("run", *options, "--stop", stop).out == printed(expected.partition(stop)[0])


def test_sampling_options_reach_the_model(command, lib):
    options = {"temperature": 1.5, "top_k": 50, "top_p": 0.7, "repetition_penalty": 0.8}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    expected = lib.chat([turn("user", "a")], 20, seed=4, **options).text
    flags += ["--prompt=a", "--max-tokens=20"]
    assert command("run", *flags, "--seed=4").out == printed(expected)
    assert command("run", *flags).out != command("run", *flags).out


@pytest.mark.parametrize("form", ["{}\n{}\n", "\ufeff{}\r\n \r\n{}", "{}\r{}\r"])
def test_each_piped_line_is_a_turn(command, checkpoint, form):
    first = checkpoint.reply([turn("user", TEXT)], 4)
    second = checkpoint.reply([turn("user", TEXT), turn("assistant", first), turn("user", "b")], 4)
    result = command("run", "--max-tokens", 4, stdin=form.format(TEXT, "b").encode())
    assert result.out == printed(first, second)


def test_a_refused_line_costs_only_itself(command, checkpoint):
    lines = b"\xff\n" + "\u6e2f".encode() * 50 + b"\nb\n"
    result = command("run", "--max-tokens", 4, stdin=lines, status=2)
    assert result.out == printed(checkpoint.reply([turn("user", "b")], 4))
    assert "not valid UTF-8" in result.err
    assert "the context holds 96" in result.err


def test_a_full_context_is_said_and_old_turns_make_room(command, checkpoint):
    result = command("run", stdin=b"a\nb\n")
    assert "the context is full" in result.err
    assert "oldest turns are forgotten" in result.err
    assert result.out.endswith(command("run", "--prompt", "b").out)


def test_ctrl_c_on_a_terminal_ends_only_the_answer(checkpoint, lib, capsys, monkeypatch):
    pieces, handler = [], signal.getsignal(signal.SIGINT)

    def stream(piece):
        pieces.append(piece)
        if len(pieces) == 2:
            signal.raise_signal(signal.SIGINT)

    ours, theirs = pty.openpty()
    os.write(ours, b"a\nb\n\x04")
    with open(theirs) as keyboard, open(ours):
        monkeypatch.setattr(sys, "stdin", keyboard)
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        monkeypatch.setattr(terminal, "stream", stream)
        assert not run_command(["run", f"hf:{checkpoint.folder}", "--context=96", "--max-tokens=6"])
    so_far = [turn("user", "a"), turn("assistant", "".join(pieces[:2])), turn("user", "b")]
    assert "".join(pieces[2:]) == checkpoint.reply(so_far, 6)
    assert capsys.readouterr().err.count("cancelled") == 1
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run"], "the prompt is empty"),
        (["run", "--prompt", ""], "the prompt is empty"),
        (["run", "Hello there."], "follows --prompt"),
        (["run", "--prompt", "a", "--save", "x.npy"], "--prompt does not go with"),
        (["run", "--prompt", "a", "--repetition-penalty", "0"], "repetition_penalty"),
        (["build", "--input", "1x3"], "takes neither --input nor --labels"),
        (["build", "--context", "257"], "takes 256 at most"),
    ],
)
def test_wrong_usage(command, arguments, message):
    assert message in command(*arguments, status=2).err


def test_other_models_refuse_a_language_models_options(command):
    assert "--context is for a causal" in command("build", model="net.py:make", status=2).err
    assert "--seed is for a causal" in command("run", "--seed=1", model="x.pt2", status=2).err


def test_a_quantized_model_with_no_chat_template(command, tmp_path):
    base = Checkpoint(tmp_path / "base", None)
    options = "--quantize", "int4", "--max-buffer-bytes", 150_000
    shown = command("inspect", *options, model=base.folder).out
    lib = torchferry.compile_llm(
        str(base.folder), CONTEXT, quantize="int4", max_buffer_bytes=150_000
    )
    rows = shown.partition("memory budget")[2].splitlines()[1:]
    weights, cache, *others, private, largest = (int(row.split()[-1]) for row in rows)
    assert weights == lib.signature["weights"]["bytes"] > 150_000 >= largest
    # Keys and values of two heads of 16, in 16 bits.
    assert 2 * 2 * 16 * 2 * CONTEXT <= cache < 2 * 2 * 16 * 4 * CONTEXT
    assert private == cache + sum(others)

    result = command("run", *options, "--max-tokens=5", stdin=b"a\nb\n", model=base.folder)
    assert result.out == printed(*(lib.generate(line, 5).text for line in "ab"))
    assert "text is continued, not answered" in result.err
    assert command("build", *options, model=base.folder).out.count("int4 cost") == 1


def test_verify_and_bench(command):
    assert "matches PyTorch" in command("verify").out
    figures = json.loads(command("bench", "--seconds", 0, "--json").out)
    assert figures["prompt_tokens"] == CONTEXT // 2
    assert figures["prefill_tokens_per_second"] > 0 < figures["decode_tokens_per_second"]
    assert (figures["rivals"], bool(figures["steps"])) == ([], True)


def test_the_wheel_on_the_oldest_python_with_nothing_installed(command, checkpoint, tmp_path):
    command("build")
    (wheel,) = tmp_path.glob("dist/tiny_chat-1.0-*.whl")
    site, messages = unpack(wheel, tmp_path / "site"), [turn("user", TEXT)]
    request = {"site": str(site), "name": "tiny_chat", "text": TEXT, "messages": messages}
    ids = checkpoint.tokenizer.encode(TEXT)
    assert run_script("generate_text.py", request, interpreter("3.9")) == {
        "version": [3, 9],
        "refusal": "the prompt is empty",
        "is_generation": True,
        "text": checkpoint.text_after(ids, 12),
        "ids": checkpoint.after(ids, 12),
        "reply": checkpoint.reply(messages, 12),
    }


def test_the_ios_library_generates_under_emulation(checkpoint, lib):
    def start(temperature):
        numbers = 1, 1, 6, temperature, 40, 0.9, 1.0, 7, 1
        none = np.zeros(0, np.uint8), np.zeros(0, np.int64)
        text = np.frombuffer(TEXT.encode(), np.uint8)
        return Call("llm.start_text", [text, *map(np.array, numbers), *none])

    steps, target = [Call("llm.next", [np.array(0)])] * 6, TARGETS["ios-arm64"]
    calls = [start(0.0), *steps, start(0.8), *steps]
    outputs = runner_or_skip(target).run(lib.build(target), lib.name, calls).outputs
    greedy, drawn = outputs[1:7], outputs[8:]
    ids = checkpoint.tokenizer.encode(TEXT)
    assert [int(token) for token, _, _ in greedy] == checkpoint.after(ids, 6)
    assert [int(reason) for _, reason, _ in greedy] == [0, 0, 0, 0, 0, 3]
    assert b"".join(piece.tobytes() for *_, piece in greedy).decode() == checkpoint.text_after(
        ids, 6
    )
    here = lib.generate_ids(ids, 6, temperature=0.8, top_k=40, top_p=0.9, seed=7)
    assert [int(token) for token, _, _ in drawn] == here

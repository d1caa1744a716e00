"""build, run, verify and inspect, on tiny models."""

import json
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from tests.support import needs
from torchferry import targets
from torchferry.api.library import Library
from torchferry.cli.app import run_command
from torchferry.errors import MismatchError
from torchferry.ir.scalar import apply, load
from torchferry.lower.table import LOWERINGS

FACTORIES = """
import torch

class Affine(torch.nn.Module):
    def forward(self, x, shift):
        return x * 2 + shift

def make():
    return Affine(), (torch.randn(2, 3), torch.randn(3))

def refused():
    return lambda x: torch.linalg.eigh(x)[1], (torch.eye(3),)

def timestamped():
    torch.manual_seed(0)
    layer = torch.nn.Linear(32, 4).eval()
    layer.weight.data[:, 0] = 0
    return lambda x: layer(x).softmax(-1), (torch.randn(2, 32),)

def broken():
    return 1 / 0
"""
MODEL = "net.py:make"
LABELS = ["[bold]plain", "\x1b[2Jescape", "two\nlines"]


@pytest.fixture
def torchferry(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder; returns its output, or its errors if it fails."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("net.py").write_text(FACTORIES)

    def run(*arguments, status=0):
        actual = run_command(arguments)
        out, err = capsys.readouterr()
        assert actual == status, err
        assert "\x1b" not in out + err
        return err if status else out

    return run


@pytest.fixture
def arm_emulator():
    needs.runner_or_skip(targets.TARGETS["ios-arm64"], "cortex-a72")


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=30,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        max_position_embeddings=24,
        initializer_range=0.5,
        id2label=dict(enumerate(LABELS)),
    )
    model = transformers.BertForSequenceClassification(config).eval()
    folder = tmp_path_factory.mktemp("hub") / "tiny-bert"
    model.save_pretrained(folder)
    return f"hf:{folder}", model


def rows(table):
    return [re.split(r"  +", line) for line in table.splitlines()]


def test_build_ends_with_a_row_for_each_wheel(torchferry, arm_emulator):
    options = ["--as", "wheel", "--target", "ios-arm64", "--target", "host", "--verify", "always"]
    heading, *wheels = rows(torchferry("build", MODEL, *options))
    assert heading == ["file", "size", "checked"]
    tags = ["ios_13_0_arm64_iphoneos", targets.host().wheel_tag]
    assert [row[0] for row in wheels] == [f"dist/net-1.0-py3-none-{tag}.whl" for tag in tags]
    assert [row[1] for row in wheels] == [
        f"{Path(row[0]).stat().st_size / 1000:.1f} kB" for row in wheels
    ]
    assert wheels[0][2].startswith("matches PyTorch under qemu")
    assert wheels[1][2].startswith("matches PyTorch natively")


def test_build_takes_a_name_a_version_a_folder_and_a_weights_file(torchferry):
    torch.export.save(
        torch.export.export(torch.nn.Linear(300, 400), (torch.ones(1, 300),)), "m.pt2"
    )
    options = ["--name", "dense", "--version", "2.5", "--out", "a/b", "--weights", "file"]
    assert "matches PyTorch" in torchferry("build", "m.pt2", *options)
    (wheel,) = Path("a/b").glob("dense-2.5-*.whl")
    largest = max(zipfile.ZipFile(wheel).infolist(), key=lambda info: info.file_size)
    assert largest.file_size >= 300 * 400 * 4
    assert not largest.filename.endswith(targets.host().library_file("dense"))


def test_build_says_when_and_why_a_library_was_not_run(torchferry, monkeypatch):
    monkeypatch.setattr(Library, "verify", lambda *_: pytest.fail("the library was run"))
    assert "headers and imports only (--verify never)" in torchferry(
        "build", MODEL, "--verify", "never"
    )
    with monkeypatch.context() as slow:
        slow.setattr(Library, "estimate_verify_seconds", lambda *_: 240.0)
        assert "only (--verify always: about 4 min)" in torchferry("build", MODEL)
    monkeypatch.setenv("PATH", "")
    assert re.search(r"only \(.*qemu-user", torchferry("build", MODEL, "--target", "linux-arm64"))
    for command in (["verify"], ["build", "--verify", "always"]):
        assert "qemu-user" in torchferry(*command, MODEL, "--target", "linux-arm64", status=1)


def test_a_failed_check_leaves_no_package(torchferry, monkeypatch):
    verify = Library.verify

    def fail_on_android(self, target="host", cpu=None, **options):
        if target == "android-x86_64":
            raise MismatchError("android-x86_64 is off by 3")
        return verify(self, target, cpu, **options)

    monkeypatch.setattr(Library, "verify", fail_on_android)
    options = [MODEL, "--target", "host, android-x86_64"]
    assert "off by 3" in torchferry("build", *options, "--verify", "always", status=1)
    assert not Path("dist").exists()
    assert "off by 3" in torchferry("verify", *options, status=1)


def test_verify_reports_each_target_on_the_chosen_processor(torchferry, arm_emulator):
    options = ["--target", "ios-arm64", "--target", "android-arm64", "--cpu", "cortex-a72"]
    ios, android = torchferry("verify", MODEL, *options).splitlines()
    assert "ios-arm64" in ios
    assert "android-arm64" in android
    assert "cortex-a72" in ios
    assert "cortex-a72" in android


def test_verify_takes_files_of_inputs_and_names_the_wrong_operator(torchferry, monkeypatch):
    def wrong_past_a_million(b, x, factor):
        return b.map(x.shape, lambda at: apply("min", load(x, at), 10**6) * factor)

    monkeypatch.setitem(LOWERINGS, "aten.mul.Tensor", wrong_past_a_million)
    for name, number in (("small.json", 5), ("large.json", 5e6)):
        Path(name).write_text(json.dumps({"x": [[number] * 3] * 2, "shift": [1, 2, 3]}))
    assert "matches PyTorch" in torchferry("verify", MODEL, "small.json")
    message = torchferry("verify", MODEL, "small.json", "large.json", status=1)
    assert re.search(r"aten.mul.Tensor\n  at .*net.py:6: return x \* 2 \+ shift", message)


def test_run_takes_a_labels_file(torchferry):
    Path("labels.txt").write_text("ant\nbee\ncat\n")
    Path("x.json").write_text('{"x": [[0, 9, 0], [0, 0, 9]], "shift": [0, 0, 0]}')
    assert re.search(
        r"0 +bee.*\n1 +cat", torchferry("run", MODEL, "x.json", "--labels", "labels.txt")
    )


def test_quantizing_is_judged_on_the_files_given(torchferry):
    np.save("x.npy", torch.randn(2, 32).index_fill(1, torch.tensor(0), 1e4).numpy() * 4)
    Path("labels.txt").write_text("ant\nbee\ncat\ndog\n")
    model = "net.py:timestamped", "x.npy", "--quantize", "int8"
    assert "quantizing costs too much" in torchferry("run", *model, status=1)
    assert "output: relative error 0.00%" in torchferry("build", *model)
    shown = torchferry("run", *model, "--sample", "x.npy", "--labels", "labels.txt")
    assert re.search(r"row +label +score\n", shown)  # they are probabilities already


def test_run_takes_and_saves_bfloat16(torchferry):
    Path("x.json").write_text("[1.5, -0.25, 3]")
    inputs = ["--input", "bf16[3]", "--input", "bf16[3]"]
    torchferry("run", MODEL, "x.json", "x.json", *inputs, "--save", "y.npy")
    assert np.load("y.npy").tolist() == [4.5, -0.75, 9]


def test_run_reads_files_and_saves_the_outputs(torchferry):
    x = np.asfortranarray(np.arange(15, dtype=np.float32).reshape(5, 3))
    np.save("x.npy", x)
    Path("shift.json").write_text("[1, 2, 3]")
    shapes = ["--input", "float32[n<=8,3]", "--input", "float32[3]"]
    options = ["--method", "forward", "--threads", "2", "--save", "y.npy"]
    _, row = rows(torchferry("run", MODEL, "x.npy", "shift.json", *shapes, *options))
    assert row[1:] == ["float32[5,3]", "min 1, mean 16, max 31"]
    np.testing.assert_array_equal(np.load("y.npy"), x * 2 + [1, 2, 3])


def test_run_defaults_to_the_examples_and_names_what_is_wrong(torchferry):
    assert "float32[2,3]" in torchferry("run", MODEL)
    assert "methods are forward" in torchferry("run", MODEL, "--method", "encode", status=2)
    Path("in.json").write_text('{"x": [[1, 2, 3], [4, 5, 6]], "shift": [1, 2]}')
    assert re.search("error: .*shift", torchferry("run", MODEL, "in.json", status=2))


def test_run_ranks_a_classifiers_labels(torchferry, classifier):
    reference, model = classifier
    inputs = {
        "input_ids": [[4, 9, 0]],
        "attention_mask": [[1, 1, 0]],
        "token_type_ids": [[0, 1, 0]],
    }
    Path("in.json").write_text(json.dumps(inputs))
    shares = model(**{k: torch.tensor(v) for k, v in inputs.items()}).logits[0].softmax(0)
    escaped = ["[bold]plain", r"\x1b[2Jescape", r"two\nlines"]
    expected = [(escaped[i], f"{shares[i]:.1%}") for i in shares.argsort(descending=True)]
    ranked = rows(torchferry("run", reference, "in.json"))[-3:]
    assert [(label, share) for label, _, share in ranked] == expected


def test_inspect_prints_the_signature_and_the_kernels(torchferry, classifier):
    shown = torchferry("inspect", classifier[0])
    assert shown.count("forward(") == shown.count("attention_mask: int64[1, n]") == 1
    assert shown.count("logits: float32[1, 3]") == shown.count("1 <= n <= 24") == 1
    assert "layer_norm" in shown.partition("fused operators")[2]
    assert "3 labels: [bold]plain" in shown


def test_a_pt2_file_without_examples_asks_for_them(torchferry):
    program = torch.export.export(torch.nn.Tanh(), (torch.ones(4),))
    program.example_inputs = None
    torch.export.save(program, "m.pt2")
    assert "--input" in torchferry("run", "m.pt2", status=2)
    assert "float32[4]" in torchferry("run", "m.pt2", "--input", "float32[4]")
    assert "was exported" in torchferry("run", "m.pt2", "--input", "float32[n<=4]", status=2)


def test_trust_admits_a_file_that_is_otherwise_refused(torchferry):
    torch.export.save(torch.export.export(torch.nn.Tanh(), (torch.ones(4),)), "m.pt2")
    with zipfile.ZipFile("m.pt2", "a") as archive:
        archive.writestr("m/data/unknown", "")
    assert "--trust" in torchferry("run", "m.pt2", status=2)
    assert "0.76159" in torchferry("run", "m.pt2", "--trust")


def test_errors_have_their_status_and_a_traceback_only_on_request(torchferry):
    assert re.search(r"(?s)eigh.*net\.py", torchferry("build", "net.py:refused", status=1))
    brief = torchferry("build", "net.py:broken", status=2)
    assert "net.py:21: ZeroDivisionError" in brief
    assert "Traceback" not in brief
    assert "Traceback" in torchferry("build", "net.py:broken", "--debug", status=2)
    assert not Path("dist").exists()


def test_an_unbounded_pt2_file_takes_its_bounds_from_the_inputs(torchferry):
    sizes = ({0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO},)
    program = torch.export.export(torch.nn.Softmax(1), (torch.ones(2, 3),), dynamic_shapes=sizes)
    torch.export.save(program, "m.pt2")
    assert "upper bound" in torchferry("run", "m.pt2", status=1)
    assert "float32[1,7]" in torchferry("run", "m.pt2", "--input", "1x7")
    Path("x.json").write_text("[[5, 5, 5, 5]]")
    assert "0.25, 0.25" in torchferry("run", "m.pt2", "x.json", "--input", "1 x n<=9")


def test_a_traced_file_knows_its_inputs_and_takes_labels_from_a_file(torchferry):
    torch.jit.trace(torch.nn.Linear(5, 3), torch.ones(1, 5)).save("model.bin")
    Path("labels.txt").write_text("cat\r\nM\u00f6we\r\neel\r\n\r\n", "utf-16", newline="")
    shown = torchferry("inspect", "model.bin", "--labels", "labels.txt")
    assert "forward(input: float32[1, 5])" in shown
    assert shown.endswith("3 labels: cat; M\u00f6we; eel\n")


def test_a_long_error_is_cut_short_unless_debugging(torchferry):
    Path("long.py").write_text(
        "def make():\n    raise RuntimeError('line\\n' * 99 + 'the' + ' end')"
    )
    brief = torchferry("build", "long.py:make", status=2)
    assert len(brief.splitlines()) < 12
    assert "the end" not in brief
    assert "the end" in torchferry("build", "long.py:make", "--debug", status=2)

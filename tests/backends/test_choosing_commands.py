"""`--backend` on the command line, and the check of generation in `verify`."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

import torchferry
from tests.support import ROOT, needs
from torchferry import emulate
from torchferry.backends import BACKENDS
from torchferry.cli import backends
from torchferry.cli.app import run_command

pytestmark = pytest.mark.slow

FACTORY = """
import torch

def make():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Softmax(1)), (torch.randn(4, 8),)
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("net.py").write_text(FACTORY)

    def run(line, status=0):
        actual = run_command(shlex.split(line))
        captured = capsys.readouterr()
        assert actual == status, captured.err
        return captured

    return run


def test_the_command_for_mac_owners_is_listed_and_checks_both(command):
    listing = command("targets").out
    assert "Accelerate and Metal have not run on Apple hardware" in listing
    assert sorted(backends.Backend) == sorted(BACKENDS)
    for text in (
        listing,
        (ROOT / "README.md").read_text(),
        (ROOT / "docs/guides/backends.md").read_text(),
    ):
        assert backends.APPLE_CHECK in text

    needs.openblas("x86_64")
    printed = command(backends.APPLE_CHECK.removeprefix("torchferry "))
    assert "warning" not in printed.err
    for name in "accelerate", "metal":
        assert f"{name}, simulated)" in printed.out
        assert f"  {name} ran " in printed.out
        assert f"  {name} ran 0 " not in printed.out
    assert "command buffers" in printed.out


def test_one_failing_back_end_does_not_keep_the_others_from_being_checked(command):
    printed = command(
        "verify net.py:make --backend xnnpack --backend cpu --backend-library net.py", status=1
    )
    assert "matches PyTorch natively" in printed.out
    assert "error: xnnpack: " in printed.err
    assert "cannot load XNNPACK" in printed.err


def test_bench_compares_back_ends(command):
    needs.xnnpack()
    line = "bench net.py:make --backend cpu --backend xnnpack --seconds 0 --no-compare"
    first = json.loads(command(f"{line} --json").out)
    (second,) = first["beside"]
    assert {step["backend"] for step in first["steps"]} == {"cpu"}
    (taken,) = (step for step in second["steps"] if step["backend"] == "xnnpack")
    assert taken["operators"].startswith("linear")
    count = str(len(first["steps"]))
    *_, own, other = (row.split() for row in command(line).out.splitlines())
    assert (own[0], own[2:]) == ("cpu", ["1.00", count, "of", count])
    assert (other[0], other[3:]) == ("xnnpack", ["1", "of", count])


def test_build_says_where_only_the_cpu_kernels_were_checked(command):
    needs.xnnpack()
    printed = command("build net.py:make --backend xnnpack --target host --target android-x86_64")
    _, host, android = printed.out.splitlines()
    assert host.endswith("; xnnpack)")
    assert android.endswith("; CPU kernels, not xnnpack)")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("build net.py:make --backend cpu --backend metal", "only verify and bench take several"),
        ("run net.py:make --backend cuda", "'cuda' is not one of"),
        ("inspect net.py:make --backend-library net.py", "goes with --backend xnnpack"),
        ("bench net.py:make --backend metal", "metal is not on linux"),
        ("bench net.py:make --backend cpu --backend reference --trace t", "one --backend"),
        ("verify sample:resnet", "there are sample:classifier and sample:phi"),
    ],
)
def test_wrong_usage(command, line, message):
    assert message in command(line, status=2).err


def test_verify_notices_a_wrong_token_among_right_logits(monkeypatch):
    lib = torchferry.compile_llm("sample:phi", context=32)
    tokens = lib.verify().tokens
    assert tokens == lib.generate_ids(lib.example_inputs()[0][:3], 4)

    def with_a_blank_token(*args, run=emulate.Runner.run, **options):
        result = run(*args, **options)
        token, *rest = result.outputs[-1]
        return replace(result, outputs=[*result.outputs[:-1], [token * 0, *rest]])

    monkeypatch.setattr(emulate.Runner, "run", with_a_blank_token)
    with pytest.raises(
        torchferry.MismatchError, match=f"generates 0 and transformers {tokens[-1]}"
    ):
        lib.verify()

"""The bench command: what it counts and reports, never how long anything takes."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import torchferry
from torchferry.bench import compare
from torchferry.bench.peers import Peer
from torchferry.cli.app import run_command

FACTORY = """
import torch
from torch import nn

def make():
    return nn.Sequential(nn.Linear(32, 48), nn.Softmax(1)), (torch.randn(5, 32),)
"""


@pytest.fixture
def bench(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(compare, "PEERS", ())
    Path("net.py").write_text(FACTORY)

    def run(*options):
        assert run_command(["bench", "net.py:make", "--seconds", "0", *options]) == 0
        return capsys.readouterr().out

    return run


def test_json_and_trace_count_the_work_of_the_given_input(bench):
    Path("x.json").write_text(json.dumps([[0.5] * 32] * 3))
    options = "--input", "f32[n<=64,32]", "--threads", "2", "--json", "--trace", "trace.json"
    data = json.loads(bench("x.json", *options, "--no-compare", "--quantize", "int8"))
    product, softmax, *_ = data["steps"]
    assert (product["kernel"], product["flops"]) == ("tuned int8 matmul + bias", 2 * 3 * 32 * 48)
    assert (softmax["kernel"], softmax["flops"]) == ("tuned softmax", None)
    assert (data["threads"], data["rivals"]) == (2, [])
    first, second, *_ = events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == [step["kernel"] for step in data["steps"]]
    assert second["ts"] == pytest.approx(first["ts"] + first["dur"])


def test_a_peer_is_timed_only_if_its_answer_is_right(bench, monkeypatch):
    def load(path, _threads, factor=1):
        module = torch.export.load(path).module()
        return lambda inputs: [y.numpy() * factor for y in module(*map(torch.from_numpy, inputs))]

    def convert(module, args, path):
        torch.export.save(torch.export.export(module, args), path)

    right = Peer("Right", "torch", ("torch",), "right.pt2", convert, load)
    wrong = replace(right, name="Wrong", load=lambda *arguments: load(*arguments, factor=2))
    absent = replace(right, name="Absent", modules=("no_such_runtime",))
    monkeypatch.setattr(compare, "PEERS", (right, wrong, absent))
    lines = {line.split()[0]: line for line in bench().splitlines() if line}
    assert float(lines["Right"].split()[-1]) > 0 and float(lines["PyTorch"].split()[-1]) > 0
    assert "its answer is wrong" in lines["Wrong"]
    assert "Absent" not in lines


def test_a_loop_counts_every_round():
    lib = torchferry.compile(torch.nn.RNN(4, 8), (torch.randn(7, 4),))
    steps = lib.benchmark(seconds=0).profile.steps
    assert sum(step.flops or 0 for step in steps) == 2 * 7 * (4 * 8 + 8 * 8)
    with pytest.raises(torchferry.UsageError, match="threads"):
        lib.benchmark(threads=0)

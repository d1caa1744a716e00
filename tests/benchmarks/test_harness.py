"""The benchmark's harness, with no peer installed: what it checks and computes, never a time."""

import json
import math
from xml.etree import ElementTree

import chart
import measuring
import pytest
import tables
import torch
from adapters import LIBRARY_NAME
from measuring import Latency, Startup
from preparing import install
from results import Cell, Results, summary
from runtimes import OURS, Failure, Runtime
from workers import Job

import torchferry
from torchferry.check.tolerance import Sample

STAND_INS = """
import itertools, os, sys
from adapters import Adapter, TORCHFERRY

def stand_in(answer):
    def load(path, threads):
        print("Runtimes print, too.", flush=True)
        calls = itertools.count()
        return lambda inputs: answer(inputs[0].clip(0), next(calls))
    return Adapter((), load)

def load_alone(path, threads):
    run = TORCHFERRY.load(path, threads)
    assert "torch" not in sys.modules, "torch is loaded"
    return run

alone = TORCHFERRY._replace(load=load_alone)
right = stand_in(lambda y, call: [y])
wrong = stand_in(lambda y, call: [y * 1.001])
wrong_later = stand_in(lambda y, call: [y + (call > 5)])
silent = stand_in(lambda y, call: [])
raising = stand_in(lambda y, call: 1 / 0)
dying = stand_in(lambda y, call: os._exit(3))
"""


@pytest.fixture
def job(tmp_path, monkeypatch):
    (tmp_path / "stand_ins.py").write_text(STAND_INS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    lib = torchferry.compile(torch.nn.ReLU(), (torch.randn(2, 8),), name=LIBRARY_NAME)
    path, x = install(lib, tmp_path / "ours"), torch.randn(2, 8)
    sample = Sample("forward", [x.numpy()], {"y": x.relu().numpy()})
    return lambda name: Job(Runtime(name, f"stand_ins:{name}"), path, sample)


def test_only_right_answers_are_timed(job):
    reasons = {
        "wrong": "differs from eager",
        "wrong_later": "differs from eager",
        "silent": "0 outputs, not 1",
        "raising": "ZeroDivisionError: division by zero",
        "dying": "status 3",
    }
    jobs = {name: job(name) for name in ("alone", "right", *reasons)}
    outcomes = measuring.latencies(jobs | {"absent": Failure("no file")}, threads=2, seconds=0)
    for name in ("alone", "right"):
        assert (outcomes[name].calls, outcomes[name].error) == (measuring.TURNS, 0)
    for name, reason in (reasons | {"absent": "no file"}).items():
        assert isinstance(outcomes[name], Failure) and reason in str(outcomes[name])


def test_a_start_is_checked_too(job):
    outcomes = measuring.startups({name: job(name) for name in ("alone", "wrong")}, threads=1)
    assert isinstance(outcomes["alone"], Startup) and outcomes["alone"].peak_bytes > 2**20
    assert "differs from eager" in str(outcomes["wrong"])


def test_each_round_starts_with_another_job():
    order = []
    jobs = dict.fromkeys("abc", Job(OURS, None, None))
    measuring.in_turns(jobs, 3, lambda key, _job: order.append(key))
    assert "".join(order) == "abcbcacab"


def cell(title, *seconds):
    outcomes = [Latency(time, 1, 0) if time else Failure("no such operator") for time in seconds]
    return Cell(title, 1, 10**9, 1e11, dict(zip((OURS.name, "A", "B"), outcomes, strict=True)))


def test_ratios_are_to_the_fastest_peer_that_ran():
    cells = [cell("first", 0.02, 0.08, 0.06), cell("second", 0.04, 0.02, None)]
    results = Results("avx2", 1, headline=cells)
    data = json.loads(results.as_json())
    assert [row["fastest_peer"] for row in data["headline"]] == ["B", "A"]
    assert [row["speedup"] for row in data["headline"]] == pytest.approx([3, 0.5])
    assert data["headline"][1]["shares_of_peak"] == pytest.approx({OURS.name: 0.25, "A": 0.5})
    assert data["summary"] == pytest.approx(
        {"geometric_mean": math.sqrt(1.5), "least": 0.5, "least_cell": "second, 1 thread"}
    )
    text = tables.markdown(results)
    assert "| second | 1 | 40.0 | 20.0 | failed | 0.50 |" in text
    assert "- B on second: no such operator" in text
    assert summary([*cells, cell("third", None, 0.01, 0.01)]) is None

    bars = ElementTree.fromstring(chart.svg(cells)).findall("{*}rect")
    widths = [float(bar.get("width")) / chart.LONGEST_BAR for bar in bars]
    assert widths == pytest.approx([0.25, 1, 0.75, 1, 0.5])

"""A GPU back end needs only its shaders, its device calls and a row: the rest is backends/gpu."""

from functools import partial

import pytest
import torch

import torchferry
from tests.support import ROOT
from tests.support.oracle import assert_matches
from tests.support.steps import steps_of
from torchferry.backends import BACKENDS, Backend
from torchferry.backends.gpu.offload import GPU, offload_to_gpu
from torchferry.backends.gpu.shader import Declined, Shader
from torchferry.ir.index import Index
from torchferry.ir.nodes import Map
from torchferry.runtime.modules import CModule


class Negation(Shader):
    text = "negate"


def shaders_for(node, _symbols):
    """It takes `abs` for a negation too, and leaves the self-test to find that out."""
    if not (isinstance(node, Map) and getattr(node.body, "op", "") in ("neg", "abs")):
        raise Declined("it is no negation")
    (operand,), one = node.reads(), Index.of(1)
    yield Negation(
        pointers={operand: "float", node.output: "float"},
        written=(node.output,),
        groups=(node.output.count, one, one),
        threads=(1, 1, 1),
        terms=one,
        kind="negating shader",
    )


@pytest.fixture(autouse=True)
def toy(monkeypatch):
    offloader = partial(
        offload_to_gpu,
        shaders_for=shaders_for,
        source="\n".join,
        device=CModule("toy", [ROOT / "tests/support/toy_gpu.c"], needs=[GPU]),
        platforms="1",
    )
    monkeypatch.setitem(BACKENDS, "toy", Backend(name="toy", offloader=offloader))


def test_it_runs_its_steps_at_any_size_and_the_cpu_runs_the_rest():
    def model(x):
        return (-x).softmax(1)

    rows = {0: torch.export.Dim("rows", max=50)}
    lib = torchferry.compile(model, torch.randn(3, 8), dynamic_shapes=(rows,), backend="toy")
    session, x = lib.session(), torch.randn(41, 8)
    assert_matches(session(x), model(x))
    assert (session.backend, session.backend_notice) == ("toy", None)
    first, *others = steps_of(lib)
    assert (first.offloaded, first.declined) == ("negating shader", "")
    assert {(step.offloaded, step.declined) for step in others} == {("", "it is no negation")}
    assert session._native.runners("forward") == [2] + [1] * len(others)


def test_the_self_test_finds_its_wrong_shader():
    with pytest.warns(torchferry.FallbackWarning, match="in the self-test the GPU got a wrong"):
        lib = torchferry.compile(torch.abs, torch.randn(8), backend="toy")
        session, x = lib.session(), torch.randn(8)
    assert session.backend == "cpu"
    assert_matches(session(x), x.abs())

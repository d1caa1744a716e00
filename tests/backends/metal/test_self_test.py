"""The self-test, on shaders that are edited to be slightly wrong, or merely rounded otherwise."""

import re

import pytest
import torch
from torch import nn

import torchferry
from tests.support.metal.runs import (
    QUIET_ABOUT_THIS_MACHINE,
    assert_fell_back,
    assert_like_eager,
    assert_on_metal,
    call,
    run,
)
from torchferry.backends.metal import offload

pytestmark = QUIET_ABOUT_THIS_MACHINE
WRONG = "in the self-test the GPU got a wrong result for step"
STORE = r"(out\[i0 \* out_columns \+ i1\] = result)"


@pytest.fixture
def run_edited(monkeypatch):
    def run_with(model, x, pattern, replacement):
        def edited(texts, source=offload.source):
            text, count = re.subn(pattern, replacement, source(texts))
            assert count
            return text

        monkeypatch.setattr(offload, "source", edited)
        lib, calls = torchferry.compile(model, x, backend="metal"), [call(x.flip(0))]
        return run(lib, calls), calls

    return run_with


@pytest.mark.parametrize(
    "mistake",
    [r"\1 * 1.005f", r"if (i1 != 23) \1", r"\1 + (i0 + i1 == 0 ? NAN : 0.0f)"],
    ids=["half a percent", "a column unwritten", "one NaN"],
)
def test_a_slight_mistake_is_found(run_edited, mistake):
    model = nn.Linear(24, 24).eval()
    result, calls = run_edited(model, torch.randn(2, 24), STORE, mistake)
    assert_fell_back(result, WRONG)
    assert "linear" in result.notice
    assert_like_eager(result, model, calls)


def test_a_tanh_that_overflows_as_with_fast_math_is_found(run_edited):
    model = nn.GELU("tanh").eval()
    result, _ = run_edited(model, torch.randn(40), r"10\.0f \? copysign\(1\.0f, x\)", "44.0f ? NAN")
    assert_fell_back(result, WRONG)


def test_a_compiler_that_loses_subnormal_numbers_is_found(run_edited):
    result, _ = run_edited(torch.log, torch.rand(40), r"= tf_log\(", "= precise::log(")
    assert_fell_back(result, WRONG)


def test_weights_of_zero_hide_nothing(run_edited):
    model = nn.Sequential(nn.Linear(24, 24), nn.Linear(24, 24)).eval()
    nn.init.zeros_(model[0].weight)
    result, _ = run_edited(model, torch.randn(2, 24), r"factor \* weight", "factor * fabs(weight)")
    assert_fell_back(result, WRONG)


def test_a_last_bit_that_tips_a_rounding_is_no_mistake(run_edited):
    def levels(x):
        return (x.sinh() * 3000).long()

    result, calls = run_edited(
        levels, torch.rand(9000), "precise::sinh", "1.0000003f * precise::sinh"
    )
    assert_on_metal(result)
    expected = levels(torch.from_numpy(calls[0].inputs[0])).numpy()
    assert abs(result.outputs[0][0] - expected).max() == 1, "the edit must tip some"

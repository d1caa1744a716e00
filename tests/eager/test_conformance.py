"""PyTorch's operator tests on eager torch, and proof that the run can fail."""

import dataclasses
import os
import pickle
from contextlib import closing

import numpy as np
import pytest
import torch

from conformance.eager import measuring, report, transport
from conformance.eager.comparing import difference
from conformance.eager.facts import Case, Recording, TensorFacts
from conformance.eager.observing import Call, observe
from conformance.eager.outcomes import LEAST_PASSING, Verdict
from conformance.eager.replaying import replay
from conformance.eager.worker import Worker, WorkerDied
from tests.support import eager


@pytest.mark.slow
def test_no_operator_is_wrong_and_the_listed_ones_pass():
    outcomes = list(measuring.measure(measuring.HEADLINE, eager.site(), samples=12))
    assert not [(o.name, o.reasons) for o in outcomes if o.verdict == Verdict.wrong]
    assert report.counts(outcomes)["passed"] >= report.listed_passes() >= LEAST_PASSING


def _refuses(x):
    raise NotImplementedError("square")


def _writes(x):
    result = x * x
    x.data.zero_()
    return result


@pytest.mark.parametrize(
    ("function", "verdict", "reason"),
    [
        (lambda x: x**2, Verdict.passed, ""),
        (_refuses, Verdict.refused, "result: square"),
        (lambda x: x.absent, Verdict.wrong, "AttributeError"),
        (lambda x: x * x * 1.001, Verdict.wrong, "differ"),
        (lambda x: (x * x).double(), Verdict.wrong, "dtype"),
        (lambda x: (x * x)[None], Verdict.wrong, "shape"),
        (lambda x: [x * x], Verdict.wrong, "list"),
        (lambda x: (x * x).T.contiguous().T, Verdict.wrong, "not contiguous"),
        (lambda x: x.data.mul_(x.data), Verdict.wrong, "aliases"),
        (_writes, Verdict.wrong, "inputs afterwards"),
        (lambda x: x.detach() ** 2, Verdict.wrong, "requires_grad"),
        (lambda x: x * x.detach(), Verdict.wrong, "gradients"),
        (lambda x: (2 * x - x.detach()) * x.detach(), Verdict.wrong, "second derivatives"),
    ],
)
def test_each_kind_of_fault_is_caught(function, verdict, reason, tmp_path):
    x = eager.seeded(2, 3, requires_grad=True)
    right, tried = (transport.dumps(Call("square", f, (x,), {})) for f in ("square", function))
    expected = {each: observe(right, each) for each in ("result", "gradient", "second derivative")}
    path = tmp_path / "recording"
    path.write_bytes(pickle.dumps(Recording([Case("sample 0", tried, expected, {})], {})))
    outcome = replay("square", path)
    assert outcome.verdict == verdict and reason in "".join(outcome.reasons)


def test_rounding_of_large_elements_does_not_excuse_small_ones():
    exact = TensorFacts(np.array([1, 2, 3, 1e12]), (4,), "float32")

    def off_by(*errors):
        return dataclasses.replace(exact, values=exact.values + errors)

    theirs = off_by(1e-4, 0, 0, 1e5)
    assert difference(off_by(0, 3e-4, 0, 0), theirs, exact) is None
    assert difference(off_by(0, 1e-3, 0, 0), theirs, exact)


def test_tensors_travel_with_their_strides():
    x = torch.arange(24.0).reshape(2, 3, 4).permute(2, 0, 1)[1:, :, ::2]
    eager.assert_same(lambda x: (x, x.stride(), x.storage_offset()), x)


def test_the_worker_has_our_torch():
    assert "torchferry" in eager.on_ours(lambda: str(torch.__version__))
    with pytest.raises(AssertionError, match="torchferry"):
        eager.assert_same(lambda: str(torch.__version__))


def test_a_dead_worker_is_replaced():
    with closing(Worker()) as worker:
        with pytest.raises(WorkerDied):
            worker.call("os:_exit", 1)
        assert worker.call("os:getpid") != os.getpid()

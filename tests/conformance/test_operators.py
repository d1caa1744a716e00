"""A slice of PyTorch's operator tests, and proof that the run can fail. See `make conformance`."""

import pytest

from conformance import report, workers
from conformance.outcomes import LEAST_PASSING, OPERATORS, Outcome, Settings, Verdict
from tests.support import faults, needs
from torchferry.targets import TARGETS

pytestmark = pytest.mark.slow

HERE = """
    add div.floor_rounding remainder clamp lgamma where addbmm matmul einsum var_mean cumsum
    logsumexp argmax median sort unique searchsorted index_put scatter_reduce.amax __getitem__
    nonzero cat unfold native_batch_norm linalg.cholesky linalg.det linalg.solve_triangular
    stft masked.softmax nn.functional.conv_transpose2d nn.functional.max_pool3d
    nn.functional.pad.reflect nn.functional.grid_sample nn.functional.cross_entropy
"""
ON_ARM = """
    nn.functional.conv2d nn.functional.layer_norm nn.functional.interpolate.bicubic softmax topk
    linalg.inv fft.irfft
"""


def _assert_pass(names, settings):
    assert set(names) <= set(OPERATORS)
    outcomes = list(workers.run(workers.operator_check(settings), names))
    assert not "\n".join(str(o) for o in outcomes if o.verdict != Verdict.passed)
    assert sum(o.unvaried for o in outcomes) < sum(o.tried for o in outcomes) / 4


def test_slice():
    _assert_pass(HERE.split(), Settings(samples=3))


def test_slice_on_arm():
    needs.runner_or_skip(TARGETS["linux-arm64"])
    _assert_pass(ON_ARM.split(), Settings(target="linux-arm64", samples=3))


def test_faulty_lowerings_are_caught():
    outcomes = list(workers.run(faults.check_broken, ["add", "cos", "tan", "exp"]))
    add, cos, tan, exp = outcomes
    assert add.verdict == Verdict.wrong and "alpha" in add.sample and 0 < add.passed < add.tried
    assert cos.verdict == Verdict.wrong and "on the examples" not in cos.reason
    assert (tan.verdict, tan.summary) == (Verdict.crashed, "KeyError: 'a slip'")
    assert (exp.verdict, exp.summary) == (Verdict.refused, "aten.exp: a *good* | reason")
    page = report.page(outcomes)
    assert "| Wrong | 2 |" in page and r"aten.exp: a \*good\* \| reason |" in page


def test_a_death_or_a_hang_is_an_outcome():
    outcomes = workers.run(faults.check_unruly, ["dies", "hangs", "lives"], seconds=2)
    assert [o.verdict for o in outcomes] == [Verdict.crashed, Verdict.crashed, Verdict.passed]


@pytest.mark.parametrize(
    ("passing", "other", "is_success"),
    [
        (LEAST_PASSING, Verdict.refused, True),
        (LEAST_PASSING - 1, Verdict.refused, False),
        (LEAST_PASSING, Verdict.wrong, False),
        (LEAST_PASSING, Verdict.crashed, False),
    ],
)
def test_the_bar_for_a_full_run(passing, other, is_success):
    outcomes = [Outcome("a", Verdict.passed)] * passing + [Outcome("b", other)]
    assert report.is_success(outcomes, is_full=True) == is_success

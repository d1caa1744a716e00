"""The guide's example, and simulation-based calibration of the sampler on its model."""

import re
import runpy

import numpy as np
import pytest
import torch
from pyro.infer import Predictive
from scipy import special, stats

from tests.support import ROOT
from tests.support.wheels import interpreter, run, unpack

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples" / "psychometric"
SITES = "threshold", "width", "lapse"
LEVELS = torch.linspace(-2.5, -0.5, 30, dtype=torch.float64)
KEPT, THINNING, BINS = 19, 8, 10
SIGNIFICANCE = 1e-3


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(EXAMPLE / "build.py"))


@pytest.fixture(scope="module")
def library(script):
    return script["compiled"]()


def log_likelihood(threshold, width, lapse, levels, answers):
    seen = (1 - lapse[..., None]) * special.expit(
        (levels - threshold[..., None]) / width[..., None]
    )
    return np.log(0.5 + np.where(answers, 0.5, -0.5) * seen).sum(-1)


def calibration(script, count, fit):
    """The least p-value of the truth's ranks among the draws, which should be uniform.

    The likelihood is ranked too, since a sampler that ignored the data would pass on the rest.
    """
    truths = Predictive(script["psychometric"], num_samples=count, parallel=True)(LEVELS)
    ranks = []
    for index, answers in enumerate(truths["correct"].reshape(count, -1)):
        samples = fit(answers, chains=1, draws=KEPT * THINNING, seed=index).samples
        values = [
            np.append(truths[site][index].item(), samples[site][0, THINNING - 1 :: THINNING])
            for site in SITES
        ]
        values.append(log_likelihood(*values, LEVELS.numpy(), answers.numpy()))
        ranks.append([(row[1:] < row[0]).sum() for row in values])
    bins = np.transpose(ranks) * BINS // (KEPT + 1)
    return min(stats.chisquare(np.bincount(row, minlength=BINS)).pvalue for row in bins)


def test_the_sampler_is_calibrated(script, library):
    def fit(answers, **options):
        return library.nuts(LEVELS, answers, warmup=100, **options)

    assert calibration(script, 600, fit) > SIGNIFICANCE


def test_a_warm_start_on_half_of_the_data_is_calibrated(script, library):
    def fit(answers, **options):
        earlier = library.nuts(LEVELS[::2], answers[::2], warmup=60, draws=1, chains=1, seed=0)
        return library.nuts(LEVELS, answers, start=earlier, warmup=50, dense_mass=True, **options)

    assert calibration(script, 300, fit) > SIGNIFICANCE


@pytest.mark.parametrize("copies", [0, 3])
def test_calibration_fails_for_a_posterior_that_is_too_wide_or_too_narrow(script, library, copies):
    def fit(answers, **options):
        return library.nuts(LEVELS.repeat(copies), answers.repeat(copies), warmup=60, **options)

    assert calibration(script, 150, fit) < SIGNIFICANCE


def test_the_experiment_finds_the_posterior_of_its_trials(library, tmp_path):
    site = unpack(library.package("wheel", out=tmp_path)[0], tmp_path / "site")
    command = interpreter("3.9"), "-S", "-W", "error", EXAMPLE / "experiment.py"
    printed = run(*command, env={"PYTHONPATH": str(site)})
    trials = re.findall(r"level +(\S+)  (\w+)  threshold (\S+)", printed)
    levels = np.array([float(level) for level, _, _ in trials])
    answers = np.array([verdict == "right" for _, verdict, _ in trials])
    assert len(trials) == 80

    # Quadrature, on equally likely cells of the prior.
    priors = stats.norm(-1.5, 0.5), stats.lognorm(0.5, scale=np.exp(-2)), stats.beta(2, 40)
    cells = (
        prior.ppf((np.arange(n) + 0.5) / n) for prior, n in zip(priors, (150, 30, 20), strict=True)
    )
    grid = np.meshgrid(*cells)
    weights = special.softmax(log_likelihood(*grid, levels, answers))
    for name, values in zip(SITES, grid, strict=True):
        row = re.search(rf"(?m)^{name} +(.*)", printed)[1]
        mean, sd, _, _, _, error, _, _, r_hat = map(float, row.split())
        exact = (weights * values).sum()
        assert abs(mean - exact) < 4.5 * error < 0.15 * sd
        assert r_hat < 1.01
    exact = (weights * grid[0]).sum()
    sd = np.sqrt((weights * (grid[0] - exact) ** 2).sum())
    assert abs(float(trials[-1][2]) - exact) < 0.4 * sd
    assert abs(exact + 1.9) < 3 * sd < 0.3
    assert abs(np.median(levels[40:]) + 1.9) < 0.25


def test_the_guide_quotes_the_example_as_it_is():
    def squeezed(text):
        return " ".join(text.split())

    sources = squeezed("".join(path.read_text() for path in EXAMPLE.glob("*.py")))
    blocks = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/guides/pyro.md").read_text())
    assert [squeezed(block) in sources for block in blocks] == [True] * 3

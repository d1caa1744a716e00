"""With no options, svi reaches the optimum of a regression at any scale, or says it has not."""

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer.autoguide import AutoMultivariateNormal, init_to_median
from torch.distributions import constraints

import torchferry

pytestmark = pytest.mark.slow

ROWS = 200
NOISE = torch.randn(3, ROWS, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
# The covariates' means and deviations, the weights, and the noise.
CASES = {
    "heights": ((0, 0), (1, 1), (172, 2, -1), 9),
    "tiny": ((0, 0), (1, 1), (1e-3, 2e-3, -1e-3), 1e-4),
    "huge": ((0, 0), (1, 1), (1e6, 2e5, -1e5), 1e5),
    "far and sharp": ((0, 0), (1, 1), (1e6, 2, -1), 1e-3),
    "years and incomes": ((2000, 5e4), (10, 1e4), (-4000, 2, 1e-3), 3),
}


def model(x, prior, y):
    weights = pyro.sample("weights", dist.Normal(torch.zeros(3), prior[0]).to_event(1))
    noise = pyro.sample("noise", dist.HalfCauchy(prior[1]))
    with pyro.plate("rows", ROWS):
        pyro.sample("y", dist.Normal(x @ weights, noise), obs=y)


def by_hand(x, prior, y):
    loc = pyro.param("loc", torch.zeros(4))
    scale = pyro.param("scale", torch.ones(4), constraint=constraints.positive)
    pyro.sample("weights", dist.Normal(loc[:3], scale[:3]).to_event(1))
    pyro.sample("noise", dist.LogNormal(loc[3], scale[3]))


def data(case):
    means, deviations, weights, noise = (torch.tensor(x).double() for x in CASES[case])
    x = torch.column_stack([torch.ones(ROWS), means + deviations * NOISE[:2].T])
    return x, torch.stack([1e3 * weights.abs().max(), 2 * noise]), x @ weights + noise * NOISE[2]


@pytest.fixture(scope="module")
def libraries():
    guides = {"by hand": by_hand, "Pyro's": AutoMultivariateNormal(model, init_to_median())}
    return {k: torchferry.compile_pyro(model, data("heights"), guide=x) for k, x in guides.items()}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("guide", ["normal", "multivariate", "delta", "by hand", "Pyro's"])
def test_the_fit_is_that_of_least_squares(libraries, guide, case):
    x, prior, y = data(case)
    options = {} if guide in libraries else {"guide": guide}
    fit = libraries.get(guide, libraries["by hand"]).svi(x, prior, y, seed=0, **options)

    # The priors are vague, so these scores are standard normal, or for a mean field as large.
    q, r = torch.linalg.qr(x)
    noise = (y - q @ (q.T @ y)).std()
    scores = (fit.samples["weights"][0] @ r.T - q.T @ y) / noise
    assert scores.mean(0).norm() < 0.2
    assert scores.var(0).sum() == pytest.approx(0 if guide == "delta" else 3, abs=0.4)
    assert fit.samples["noise"].mean() / noise == pytest.approx(1, abs=0.03)
    assert fit.losses[-1] < fit.losses[0]


def test_a_loss_with_no_optimum_is_an_error(libraries):
    x, prior, _ = data("heights")
    with pytest.raises(torchferry.InputError, match="did not converge"):
        libraries["by hand"].svi(x, prior, torch.zeros(ROWS), guide="delta", seed=0)


def test_adam_warns_if_it_stops_short(libraries):
    library, heights = libraries["by hand"], data("heights")
    with pytest.warns(torchferry.ConvergenceWarning, match="still falling after 2000 steps"):
        library.svi(*heights, guide="normal", lr=0.01, seed=0)
    fit = library.svi(*heights, guide="normal", seed=0)
    assert library.svi(*heights, start=fit, lr=1e-3, seed=0).warnings == ()


def test_independent_draws_have_no_r_hat(libraries):
    summary = libraries["by hand"].svi(*data("heights"), seed=0).summary()
    assert "r_hat" not in summary["noise"]
    assert repr(summary).split("\n")[0].split()[-1] == "ess_tail"

"""A model and a guide that both have parameters, in modules and in the store."""

import functools

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import Trace_ELBO
from pyro.infer.autoguide import AutoDelta

import torchferry
from tests.support.pyro.models import ROWS, positive
from tests.support.pyro.oracle import assert_elbo_matches

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::UserWarning")]


class Amortised(torch.nn.Module):
    """Each row has a latent, whose posterior is linear in the row."""

    def __init__(self):
        super().__init__()
        self.trend, self.encoder = torch.nn.Linear(1, 1), torch.nn.Linear(2, 1)

    def model(self, x, y=None):
        trend, noise = pyro.module("trend", self.trend), positive("noise", torch.tensor(1.0))
        with pyro.plate("rows", len(x)):
            level = pyro.sample("level", dist.Normal(trend(x[:, None])[:, 0], 1.0))
            pyro.sample("y", dist.Normal(level, noise), obs=y)
            pyro.deterministic("trend", trend(x[:, None])[:, 0], event_dim=0)

    def guide(self, x, y):
        loc = pyro.module("encoder", self.encoder)(torch.stack([x, y], 1))[:, 0]
        with pyro.plate("rows", len(x)):
            pyro.sample("level", dist.Normal(loc, positive("doubt", torch.tensor(0.5))))


def test_a_models_own_parameters_are_fitted_and_reach_its_predictions():
    both, x = Amortised(), torch.linspace(-1, 1, 150, dtype=torch.float64)
    y = 3 * x - 2 + 3 * torch.randn_like(x)
    library = torchferry.compile_pyro(
        both.model, (x[:5], y[:5]), dynamic_shapes=(ROWS, ROWS), guide=both.guide
    )
    fit = library.svi(x, y, draws=200, seed=0)

    # The guide can be exact, so the best ELBO is at the most likely parameters.
    slope = (x @ y / (x @ x)).item()
    trend = y.mean() + slope * x
    noise = ((y - trend).square().mean() - 1).sqrt().item()
    assert fit.params["trend$$$weight"].item() == pytest.approx(slope, abs=0.05)
    assert fit.params["noise"].item() == pytest.approx(noise, abs=0.05)
    draws = library.predict(fit, x, seed=0)
    assert (draws["trend"] - trend).abs().max() < 0.1
    assert (draws["y"] - fit.samples["level"]).std().item() == pytest.approx(noise, abs=0.1)
    for call in library.nuts, functools.partial(library.svi, guide="normal"):
        with pytest.raises(torchferry.InputError, match=r"would not fit .*pyro\.param.*'noise'"):
            call(x, y)
    both.double()
    assert_elbo_matches(library, both.model, both.guide, (x[:9], y[:9]), Trace_ELBO())


X = torch.linspace(-1, 3, 50, dtype=torch.float64)


def line(x, y=None):
    intercept = pyro.param("intercept", torch.tensor(1.0))
    slope = pyro.sample("slope", dist.Normal(0.0, 1e3))
    with pyro.plate("rows", len(x)):
        pyro.sample("y", dist.Normal(intercept + slope * x, 0.5), obs=y)


def test_a_parameter_that_nothing_would_fit_is_refused():
    with pytest.raises(torchferry.UnsupportedError, match=r"nothing would fit .*'intercept'"):
        torchferry.compile_pyro(line, (X, X))

    def guide(x, y):
        pyro.sample("slope", dist.Normal(pyro.param("loc", torch.tensor(0.0)).detach(), 1.0))

    with pytest.raises(torchferry.UnsupportedError, match=r"nothing would fit .*'loc'"):
        torchferry.compile_pyro(line, (X, X), guide=guide)


def test_an_automatic_guide_fits_the_models_parameters_as_in_pyro():
    samples = torchferry.compile_pyro(line, (X, X), guide=AutoDelta).svi(X, 500 + 2 * X).samples
    assert samples["intercept"].mean().item() == pytest.approx(500, abs=1e-3)
    assert samples["slope"].mean().item() == pytest.approx(2, abs=1e-3)


def test_a_blocked_parameter_keeps_its_value():
    library = torchferry.compile_pyro(pyro.poutine.block(line, hide_types=["param"]), (X, X))
    fit = library.svi(X, 1 + 2 * X, guide="delta", seed=0)
    assert fit.samples["slope"].mean().item() == pytest.approx(2, abs=1e-3)

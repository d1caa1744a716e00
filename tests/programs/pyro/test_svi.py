"""Guides, against the optima that are known exactly and against Pyro's own steps."""

import math

import pyro
import pytest
import torch
from pyro.infer import SVI, Trace_ELBO
from pyro.infer.autoguide import AutoDelta, init_to_value

from tests.support.pyro import linear
from tests.support.pyro.moments import assert_mean, assert_posterior

DATA = linear.data()
EXACT = DATA.posterior()
MEAN_FIELD_SCALES = EXACT.precision_matrix.diagonal() ** -0.5
LONG = {"steps": 8000, "lr": 0.05, "final_lr": 2e-4, "particles": 16, "draws": 2000}


def assert_near(found, expected, scale):
    assert ((found - expected).abs() < 0.04 * scale).all()


def assert_mean_field(session, fit, loc, scale):
    assert_near(loc, EXACT.mean, MEAN_FIELD_SCALES)
    assert_near(scale, MEAN_FIELD_SCALES, MEAN_FIELD_SCALES)
    scores = (fit.samples["weights"] - loc) / scale
    assert_mean(session, scores, 0.0)
    assert_mean(session, scores[..., None] * scores[..., None, :], torch.eye(4))
    gap = -EXACT.precision_matrix.logdet() / 2 - MEAN_FIELD_SCALES.log().sum()
    assert abs(fit.losses[-1000:].mean() - gap + DATA.log_evidence()) < 0.05
    torch.testing.assert_close(fit.samples["wait"], 1 / fit.samples["rate/day"])


def test_a_normal_guide_reaches_the_mean_field_optimum(session):
    fit = session.svi(*DATA, guide="normal", **LONG, seed=0)
    loc, scale = fit.params["loc"], fit.params["scale"]
    assert_mean_field(session, fit, loc[1:], scale[1:])
    assert_near(loc[0], linear.RATE_LOC, linear.RATE_SCALE)
    assert_near(scale[0], linear.RATE_SCALE, linear.RATE_SCALE)


def test_the_users_guide_reaches_it_too_and_is_the_default(session):
    fit = session.svi(*DATA, **LONG, seed=0)
    assert (fit.guide, list(fit.params)) == ("traced", ["loc", "rate.loc", "scale"])
    assert_mean_field(session, fit, fit.params["loc"], fit.params["scale"])
    assert_near(fit.params["rate.loc"], linear.RATE_LOC, linear.RATE_SCALE)


def test_a_multivariate_guide_reaches_the_posterior_and_its_evidence(session):
    fit = session.svi(*DATA, guide="multivariate", **LONG, seed=0)
    assert_near(fit.params["scale_tril"][1:, 1:], EXACT.scale_tril, EXACT.stddev[:, None])
    assert abs(fit.losses[-1000:].mean() + DATA.log_evidence()) < 0.01
    assert_posterior(session, fit.samples, DATA)


def test_a_delta_guide_reaches_the_mode_of_the_constrained_values(session):
    fit = session.svi(*DATA, guide="delta", lr=0.05, final_lr=1e-4, draws=1, seed=0)
    mode = math.exp(linear.RATE_LOC - linear.RATE_SCALE**2)
    assert fit.samples["rate/day"].item() == pytest.approx(mode)
    torch.testing.assert_close(fit.samples["weights"][0, 0], EXACT.mean)


def test_adam_takes_pyros_steps(session):
    start = session.svi(*DATA, guide="delta", steps=0, draws=1, seed=0)
    values = {site: start.samples[site][0, 0] for site in ("rate/day", "weights")}
    with pyro.get_param_store().scope():
        guide = AutoDelta(linear.model, init_loc_fn=init_to_value(values=values))
        svi = SVI(linear.model, guide, pyro.optim.Adam({"lr": 0.1}), Trace_ELBO())
        losses = [svi.step(*DATA) for _ in range(30)]
        weights = guide.median()["weights"]
    fit = session.svi(*DATA, start=start, steps=30, lr=0.1, seed=0)
    assert fit.losses.tolist() == pytest.approx(losses)
    torch.testing.assert_close(fit.samples["weights"][0, 0], weights)


@pytest.mark.parametrize("guide", ["normal", "multivariate", "traced"])
def test_the_seed_decides_a_fit_and_a_start_continues_it(linear_library, session, guide):
    fit = session.svi(*DATA, guide=guide, steps=500, lr=0.05, seed=5)
    again = linear_library.session(threads=2).svi(*DATA, guide=guide, steps=500, lr=0.05, seed=5)
    assert torch.equal(again.samples["weights"], fit.samples["weights"])
    assert not torch.equal(
        session.svi(*DATA, guide=guide, steps=500, lr=0.05, seed=0).state, fit.state
    )
    resumed = session.svi(*DATA, start=fit, steps=1, lr=1e-3, seed=0)
    assert resumed.guide == guide
    assert 0 < (resumed.state - fit.state).abs().max() <= 1e-3

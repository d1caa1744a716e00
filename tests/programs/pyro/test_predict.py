"""Prior and posterior predictive draws, on inputs that the fit has not seen."""

import pickle

import pandas
import pytest
import torch

import torchferry
from tests.support.pyro import linear
from tests.support.pyro.moments import assert_mean, assert_posterior

DATA, NEW = linear.data(), linear.data(seed=2, rows=3)


def assert_predicts(session, y, weights):
    offsets = y - NEW.x @ weights.mean
    covariance = NEW.x @ weights.covariance_matrix @ NEW.x.T + linear.NOISE**2 * torch.eye(3)
    assert_mean(session, offsets, 0.0)
    assert_mean(session, offsets[..., None] * offsets[..., None, :], covariance)


def test_the_posterior_predictive_follows_each_draw_of_the_fit(session):
    fit = session.nuts(*DATA, seed=0)
    predicted = session.predict(fit, NEW.x, seed=0)
    assert {site: x.shape for site, x in predicted.items()} == {
        "wait": (4, 1000),
        "y": (4, 1000, 3),
    }
    assert torch.equal(predicted["wait"], fit.samples["wait"])
    assert_predicts(session, predicted["y"], DATA.posterior())
    residuals = predicted["y"] - fit.samples["weights"] @ NEW.x.T
    assert_mean(session, residuals**2, linear.NOISE**2)


def test_the_prior_predictive_draws_every_site(session):
    predicted = session.predict(None, NEW.x, NEW.wall, draws=5000, seed=0)
    assert predicted["y"].shape == (1, 5000, 3)
    assert_posterior(session, predicted, DATA.first(0))
    assert_predicts(session, predicted["y"], DATA.first(0).posterior())


def test_observations_play_no_part_and_the_seed_does(session):
    fit = session.svi(*DATA, steps=10, draws=20, seed=0)
    expected = session.predict(fit, NEW.x, NEW.wall, seed=0)["y"]
    assert torch.equal(session.predict(fit, *NEW, seed=0)["y"], expected)
    assert torch.equal(session.predict(fit, NEW.x, y=None, wall=NEW.wall, seed=0)["y"], expected)
    assert (session.predict(fit, *NEW, seed=1)["y"] != expected).all()


def test_draws_may_be_thinned_or_come_from_elsewhere(session):
    samples = session.nuts(*DATA, draws=30, seed=0).samples
    thinned = {site: x[1:, ::3] for site, x in samples.items()}
    predicted = session.predict(thinned, *NEW, seed=0)
    assert torch.equal(predicted["wait"], thinned["wait"])
    listed = session.predict({site: x.tolist() for site, x in thinned.items()}, *NEW, seed=0)
    assert torch.equal(listed["y"], predicted["y"])


def test_each_call_draws_anew_and_records_the_seed_that_repeats_it(session):
    fit = session.nuts(*DATA, warmup=20, draws=5, seed=0)
    calls = [
        lambda **seed: session.nuts(*DATA, warmup=20, draws=5, **seed),
        lambda **seed: session.svi(*DATA, draws=5, **seed),
        lambda **seed: session.predict(fit, NEW.x, **seed),
        lambda **seed: session.predict(None, NEW.x, draws=5, **seed),
    ]
    for call in calls:
        torch.manual_seed(0)
        first = pickle.loads(pickle.dumps(call()))
        torch.manual_seed(0)
        one, other, again = (
            x["y"] if isinstance(x, dict) else x.samples["weights"]
            for x in (first, call(), call(seed=first.seed))
        )
        assert (one != other).all()
        assert torch.equal(one, again)
    seeds = {int(session.run_flat("pyro.new_seed", [])[0]) for _ in range(3)}
    assert len(seeds) == 3
    assert all(0 <= seed < 2**53 for seed in seeds)


def test_a_data_frames_columns_are_matched_to_the_fits_by_name(session):
    frame, new = (pandas.DataFrame(x.numpy(), columns=list("abcd")) for x in (DATA.x, NEW.x))
    fit = session.nuts(frame, DATA.wall, DATA.y, warmup=20, draws=5, seed=0)
    expected = session.predict(fit, NEW.x, seed=1)["y"]
    shuffled = new.assign(other=1.0)[["d", "other", "b", "a", "c"]]
    assert torch.equal(session.predict(fit, shuffled, seed=1)["y"], expected)
    with pytest.raises(torchferry.InputError, match="x: expected one column named 'b'"):
        session.predict(fit, new.rename(columns={"b": "e"}))
    one, other = (
        session.nuts(x, DATA.wall, DATA.y, start=fit, warmup=0, draws=5, seed=2).last_position
        for x in (frame, frame[list("dcba")])
    )
    assert torch.equal(one, other)

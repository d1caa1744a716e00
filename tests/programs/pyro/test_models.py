"""Whole models, each compiled once: densities, posteriors, predictions, guides and bad data."""

import functools
import json
import math

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import Trace_ELBO, TraceEnum_ELBO
from pyro.infer.autoguide import AutoLowRankMultivariateNormal
from scipy import stats

import torchferry
from tests.support.pyro import posteriors, runs
from tests.support.pyro.models import (
    CATALOGUE,
    GROUPS,
    MOST_ROWS,
    SCHOOLS,
    logistic_regression,
    mixture_guide,
)
from tests.support.pyro.oracle import (
    TOLERANCE,
    assert_density_matches,
    assert_elbo_matches,
    density_at_random,
)

pytestmark = pytest.mark.slow

MOST_ERRORS = 4
"""Standard errors. By chance, one of the 150 or so comparisons would exceed it once in 50 seeds."""
BATCHES = 100
"""Runs of draws that are long enough to be nearly independent."""
GUIDES = {
    "mixture": mixture_guide,
    "logistic_regression": AutoLowRankMultivariateNormal(logistic_regression, rank=1),
}


@functools.cache
def library_of(name):
    return CATALOGUE[name].compile(guide=GUIDES.get(name))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", CATALOGUE)
def test_density_and_gradient_match_pyro_on_fresh_data(name):
    example = CATALOGUE[name]
    for seed, rows in enumerate((1, 2, 3, example.rows, 37, MOST_ROWS), 1):
        assert_density_matches(library_of(name), example.model, example.data(seed, rows))


@pytest.mark.parametrize("name", sorted(CATALOGUE.keys() - {"taxicab"}))
def test_no_observations_leave_the_prior(name):
    library, data = library_of(name), CATALOGUE[name].data()
    hidden = [*library.signature["pyro"]["observed"], "eta", "component"]
    z, expected = density_at_random(poutine.block(CATALOGUE[name].model, hide=hidden), data)
    got = library.log_density(z, *(tensor[:0] for tensor in data))
    torch.testing.assert_close(got, expected, **TOLERANCE)


def test_the_largest_of_no_observations_is_an_error():
    with pytest.raises(torchferry.InputError):
        library_of("taxicab").log_density([0.0], torch.zeros(0, dtype=torch.float64))


def test_a_point_where_a_factorisation_fails_is_rejected_without_an_error():
    height, length, noise = 0.0, 40.0, -40.0
    data = CATALOGUE["gaussian_process"].data()
    density, gradient = library_of("gaussian_process").log_density([height, length, noise], *data)
    assert density.isnan()
    assert gradient.isnan().all()


def test_more_rows_than_the_bound_are_refused():
    data = CATALOGUE["mixture"].data(rows=MOST_ROWS + 1)
    with pytest.raises(torchferry.InputError, match=str(MOST_ROWS)):
        library_of("mixture").log_density(torch.zeros(6), *data)


def assert_moments(draws, mean, variance, mean_error=0.0, variance_error=0.0):
    mean, variance = (torch.tensor(np.asarray(moment)) for moment in (mean, variance))
    is_varying = variance > 1e-20  # a Cholesky factor has fixed entries
    torch.testing.assert_close(draws[-1, -1][~is_varying], mean[~is_varying])
    for values, expected, own_error, scale in (
        (draws, mean, mean_error, variance.sqrt()),
        ((draws - mean) ** 2, variance, variance_error, variance),
    ):
        batches = values.reshape(BATCHES, -1, *mean.shape).mean(1)
        got, error = batches.mean(0), batches.std(0) / math.sqrt(BATCHES)
        error = error.hypot(torch.tensor(own_error))
        assert ((got - expected).abs() < MOST_ERRORS * error)[is_varying].all(), (got, expected)
        assert (error < 0.1 * scale)[is_varying].all(), "too few draws to tell"


def fitted(name, data):
    return library_of(name).nuts(*data, draws=4000, seed=1, target_accept=0.9)


@pytest.mark.parametrize("name", sorted(CATALOGUE.keys() - runs.DRAWS.keys()))
def test_posterior_moments_are_the_exact_ones(name):
    data = SCHOOLS if name == "eight_schools" else CATALOGUE[name].data(seed=7)
    samples = fitted(name, data).samples
    for site, moments in getattr(posteriors, name)(*(x.numpy() for x in data)).items():
        assert_moments(samples[site], *moments)


@pytest.mark.parametrize("name", runs.DRAWS)
def test_posterior_moments_are_those_of_a_long_pyro_run(name):
    run = json.loads(runs.PATH.read_text())[name]
    samples = fitted(name, run["data"]).samples
    assert samples.keys() == run["sites"].keys()
    for site, moments in run["sites"].items():
        assert_moments(samples[site], **moments)


def test_a_support_follows_the_data_and_not_the_example():
    y = torch.tensor([1.0, 8.5, 2.0], dtype=torch.float64)
    assert CATALOGUE["taxicab"].data()[0].max() < 3
    limit = 8.5 + 1.5 / 2
    density, _ = library_of("taxicab").log_density([0.0], y)
    assert density.item() == pytest.approx(math.log(1 / 4) - 3 * math.log(limit), rel=1e-12)


@pytest.mark.newest_torch
def test_rows_short_of_the_bound_add_nothing_to_an_enumerated_density():
    library, z = library_of("mixture"), torch.zeros(6)
    (y,) = CATALOGUE["mixture"].data(seed=3, rows=7)
    likelihood = library.log_density(z, y)[0] - library.log_density(z, y[:0])[0]
    assert likelihood.item() == pytest.approx(stats.norm.logpdf(y).sum(), rel=1e-12)


@pytest.mark.parametrize("padding", [math.nan, math.inf])
def test_what_a_mask_hides_does_not_reach_the_gradient(padding):
    example = CATALOGUE["weighted_mean"]
    is_seen, weight, y = example.data(seed=2)
    assert not is_seen.all()
    z, expected = density_at_random(example.model, (is_seen[is_seen], weight[is_seen], y[is_seen]))
    got = library_of("weighted_mean").log_density(z, is_seen, weight, y.where(is_seen, padding))
    torch.testing.assert_close(got, expected, **TOLERANCE)


@pytest.mark.parametrize(
    ("name", "position", "value", "message"),
    [
        ("eight_schools", 1, math.nan, r"site 'y' \(Normal\): expected finite observations"),
        ("eight_schools", 1, -math.inf, r"site 'y' \(Normal\): expected finite observations"),
        ("eight_schools", 0, -1, r"site 'y' \(Normal\): expected its scale to be numbers above 0"),
        ("logistic_regression", 1, 0.5, r"site 'y' \(Bernoulli\): expected .* 0 or 1"),
        ("logistic_regression", 0, math.nan, "expected finite numbers, for site 'y'"),
        ("hierarchical_regression", 0, GROUPS, "group: expected an index"),
        ("hierarchical_regression", 0, -1, "group: expected an index of at least 0"),
        ("lkj", 0, math.nan, r"site 'y' \(MultivariateNormal\)"),
        ("mixture", 0, math.nan, r"site 'y' \(Normal\)"),
        ("conjugate_pairs", 1, 99, r"site 'successes' \(Binomial\): expected .* within"),
        ("conjugate_pairs", 2, -1, r"site 'counts' \(Poisson\): expected .* of at least 0"),
        ("conjugate_pairs", 2, 1.5, r"site 'counts' \(Poisson\): expected .* whole numbers"),
        ("conjugate_pairs", 3, -0.1, r"site 'waits' \(Exponential\)"),
        ("conjugate_pairs", 4, 3, r"site 'kinds' \(Categorical\): expected .* from 0 to 2"),
        ("negative_binomial", 1, -2, r"site 'y' \(NegativeBinomial\)"),
        ("taxicab", 0, 11, r"site 'limit' \(Uniform\)"),
        ("weighted_mean", 1, -1, "site 'y'.*scale"),
    ],
)
def test_bad_data_are_an_error_that_names_the_site(name, position, value, message):
    library, data = library_of(name), CATALOGUE[name].data()
    z = library.example_inputs("log_density")[0]
    data[position][-1] = value
    with pytest.raises(torchferry.InputError, match=message):
        library.log_density(z, *data)
    with pytest.raises(torchferry.InputError, match=message):
        library.nuts(*data, warmup=10, draws=10, seed=0)


def test_a_prediction_refuses_the_code_of_a_missing_group():
    assert library_of("hierarchical_regression").signature["pyro"]["codes"] == ["group"]
    with pytest.raises(torchferry.InputError, match="group: expected an index of at least 0"):
        library_of("hierarchical_regression").predict(None, [0, -1], [0.5, 0.5])


@pytest.mark.parametrize("name", sorted(CATALOGUE))
def test_svi_with_no_options_does_as_well_as_a_long_run_of_adam(name):
    library, data = library_of(name), CATALOGUE[name].data(seed=7)
    fit = library.svi(*data, seed=0)
    long = library.svi(*data, steps=4000, lr=0.05, final_lr=1e-3, particles=4, seed=0)
    found, expected = (
        library.svi(*data, start=one, steps=1, particles=5000, draws=1, seed=1).losses.item()
        for one in (fit, long)
    )
    assert found < expected + 0.05


def test_the_prior_predictive_has_the_exact_moments():
    trials = torch.tensor([1.0, 20.0, 300.0], dtype=torch.float64)
    draws = library_of("conjugate_pairs").predict(None, trials, draws=20_000, seed=0)
    assert_moments(draws["successes"], *stats.betabinom.stats(trials.long(), 2, 3))
    assert_moments(draws["counts"], *stats.nbinom.stats([2] * 3, 1 / 3))
    assert_moments(draws["kinds"].double(), [1.0] * 3, [2 / 3] * 3)


@pytest.mark.newest_torch
def test_the_prior_of_a_correlation_is_lkjs():
    draws = library_of("lkj").predict(None, torch.zeros(2, 3), draws=20_000, seed=0)["factor"]
    correlations = (draws @ draws.mT)[..., [0, 0, 1], [1, 2, 2]]
    assert_moments(correlations, [0.0] * 3, [1 / 6] * 3)


def test_the_posterior_predictive_on_new_inputs_has_the_exact_moments():
    trials, successes, *_ = data = CATALOGUE["conjugate_pairs"].data(seed=5)
    new = torch.tensor([4.0, 50.0], dtype=torch.float64)
    draws = library_of("conjugate_pairs").predict(fitted("conjugate_pairs", data), new, seed=0)
    shapes = 2 + successes.sum().item(), 3 + (trials - successes).sum().item()
    assert_moments(draws["successes"], *stats.betabinom.stats(new.long(), *shapes))


def test_a_prediction_draws_the_discrete_latents():
    weights = torch.tensor([0.2, 0.5, 0.3], dtype=torch.float64)
    centres = torch.tensor([-10.0, 0.0, 20.0], dtype=torch.float64)
    given = {"weights": weights, "centres": centres, "scale": torch.tensor(0.5).double()}
    samples = {site: value.expand(1, 10_000, *value.shape) for site, value in given.items()}
    draws = library_of("mixture").predict(samples, torch.zeros(2), seed=0)
    exact = dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(centres, 0.5))
    assert_moments(draws["y"], exact.mean.expand(2), exact.variance.expand(2))
    assert_moments(draws["y"] - centres[draws["component"]], [0.0] * 2, [0.25] * 2)


def test_the_elbo_of_an_enumerated_model_matches_pyro():
    example, elbo = CATALOGUE["mixture"], TraceEnum_ELBO(max_plate_nesting=1)
    for rows in 1, 17:
        data = example.data(rows, rows)
        assert_elbo_matches(library_of("mixture"), example.model, mixture_guide, data, elbo)


def test_a_guide_starts_from_the_data_of_the_call():
    start = library_of("mixture").svi([4.0, 6.0], steps=0, draws=1, seed=0).params
    assert start["loc"].tolist() == [5, 6, 7]
    assert start["shape"].item() == pytest.approx(9)


def test_the_elbo_of_an_automatic_guide_that_is_not_built_in_matches_pyro():
    name = "logistic_regression"
    library, guide, data = library_of(name), GUIDES[name], CATALOGUE[name].data(1, 9)
    assert guide.prototype_trace is None
    assert_elbo_matches(library, logistic_regression, guide, data, Trace_ELBO())

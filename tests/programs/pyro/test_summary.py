"""Diagnostics, against ArviZ's."""

import pickle
import warnings

import numpy as np
import pytest
import torch
from scipy import signal

from tests.support.pyro import linear

with warnings.catch_warnings(action="ignore", category=FutureWarning):
    import arviz


def awkward_chains(chains, draws):
    noise = np.random.default_rng(draws).normal(size=(chains, draws))
    slow, alternating = (signal.lfilter([1], [1, -memory], noise) for memory in (0.95, -0.6))
    index = np.arange(chains)[:, None]
    apart, unequal, drifting = noise + index, noise * 3**index, noise + np.arange(draws) / draws
    kinds = noise, slow, alternating, apart, unequal, drifting, noise.round(), np.exp(4 * noise)
    return np.stack([*kinds, 1e6 + 1e-3 * noise], -1)


def by_arviz(x):
    moments = x.mean(), x.std(ddof=1), *np.quantile(x, [0.05, 0.5, 0.95])
    sizes = arviz.ess(x, method="bulk"), arviz.ess(x, method="tail")
    return *moments, np.asarray(arviz.mcse(x)).item(), *sizes, arviz.rhat(x)


@pytest.mark.parametrize(("chains", "draws"), [(4, 1000), (3, 333), (2, 16), (5, 9)])
def test_every_column_is_arvizs(session, chains, draws):
    samples = awkward_chains(chains, draws)
    (table,) = session.run_flat("pyro.summarize", [samples])
    np.testing.assert_allclose(table, [by_arviz(x) for x in np.moveaxis(samples, -1, 0)], rtol=1e-6)


def test_what_cannot_be_diagnosed_is_nan(session):
    samples = np.stack([np.full((2, 8), 0.1), *[np.arange(16.0).reshape(2, 8)] * 2], -1)
    samples[1, 3, 1] = np.inf
    (constant, infinite, _), (_, _, short) = (
        session.run_flat("pyro.summarize", [x])[0] for x in (samples, samples[:, :3])
    )
    np.testing.assert_equal(constant, [0.1, 0, 0.1, 0.1, 0.1, *[np.nan] * 4])
    assert np.isnan(infinite).all()
    assert np.isnan(short).tolist() == [False] * 5 + [True] * 4


def test_arviz_reads_a_fit_and_agrees_with_its_summary(session):
    fit = session.nuts(*linear.data(), draws=200, seed=0)
    session.close()
    read, summary = arviz.from_dict(**fit.to_dict()), fit.summary()
    assert read.posterior["weights"].dims[:2] == ("chain", "draw")
    assert read.sample_stats["diverging"].sum() == fit.divergences
    assert (arviz.bfmi(read) > 0.3).all()
    theirs = arviz.summary(read, round_to="none")
    header, *rows = map(str.split, repr(summary).splitlines())
    assert [row[0] for row in rows] == list(theirs.index)
    for column in ("mean", "sd", "mcse_mean", "ess_bulk", "ess_tail", "r_hat"):
        ours = torch.cat([site[column].flatten() for site in summary.values()])
        np.testing.assert_allclose(ours, theirs[column], rtol=1e-6)
        printed = [float(row[1 + header.index(column)]) for row in rows]
        np.testing.assert_allclose(printed, theirs[column], rtol=0.05)


def test_chosen_sites_are_summarized_before_and_after_pickling(session):
    fit = session.nuts(*linear.data(), draws=20, seed=0)
    expected = {"wait": fit.summary()["wait"]}
    for one in (fit, pickle.loads(pickle.dumps(fit))):
        torch.testing.assert_close(one.summary("wait"), expected)
        with pytest.raises(KeyError, match="no site is named 'y'; there are rate/day, weights"):
            one.summary("y")

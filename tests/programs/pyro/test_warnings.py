"""What the sampler warns of, against its own statistics and ArviZ's."""

import re
import warnings

import numpy as np
import pytest

import torchferry
from tests.support.pyro import linear

with warnings.catch_warnings(action="ignore", category=FutureWarning):
    import arviz

DATA = linear.data()


def warned(session, *data, **options):
    with pytest.warns(torchferry.ConvergenceWarning) as caught:
        fit = session.nuts(*data, seed=0, **options)
    assert [(str(x.message), x.filename) for x in caught] == [(x, __file__) for x in fit.warnings]
    return fit, "\n".join(fit.warnings)


@pytest.mark.filterwarnings("error")
def test_a_good_fit_is_silent(session):
    assert session.nuts(*DATA, seed=0).warnings == ()


def test_divergences(session):
    fit, text = warned(session, *linear.data(wall=DATA.posterior().mean[0].item()))
    assert f"{fit.stats['diverging'].sum()} of 4000 transitions ended with a divergence" in text


def test_the_tree_depth(session):
    fit, text = warned(session, *DATA, max_depth=2)
    assert f"{(fit.stats['tree_depth'] == 2).sum()} of 4000 transitions hit the maximum" in text


def test_the_worst_r_hat_and_effective_sample_sizes(session):
    fit, text = warned(session, *DATA, warmup=20, draws=30)
    read = arviz.from_dict({site: fit.samples[site].numpy() for site in ("rate/day", "weights")})

    def said(pattern):
        return float(re.search(pattern + r" of \w+ is ([\d.]+),", text)[1])

    def found(table):
        return np.concatenate([np.ravel(site) for site in table.values()])

    assert said("R-hat") == pytest.approx(found(arviz.rhat(read)).max(), abs=5e-4)
    for kind in "bulk", "tail":
        assert said(kind + ".*") == int(found(arviz.ess(read, method=kind)).min())


def test_chains_whose_energy_moves_slowly(session):
    noise = np.random.default_rng(0).normal(size=(3, 500, 6))
    energy = np.stack([noise[0, :, 0], noise[1, :, 0].cumsum(), noise[2, :, 0].cumsum()])
    moves = energy, np.ones((3, 500), np.int64), np.zeros((3, 500), bool)
    inputs = [np.array(10), *moves, noise[..., 1], noise[..., 2:]]
    text = bytes(session.run_flat("pyro.diagnose", inputs)[0]).rstrip(b"\0").decode()
    assert (arviz.bfmi(energy) < 0.3).tolist() == [False, True, True]
    assert re.fullmatch(r"2 of 3 chains had an E-BFMI below 0\.3.*\n", text)


def test_too_few_draws_to_tell(session):
    assert "too few draws" in warned(session, *DATA, draws=3)[1]

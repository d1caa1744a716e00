"""The sampler, against posteriors that are known exactly."""

import math
import pickle

import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

import torchferry
from tests.support.ir import compiled_graphs, nodes_of
from tests.support.pyro import linear
from tests.support.pyro.moments import assert_mean, assert_posterior
from torchferry.ir.control import While


def assert_same(fit, other):
    for name in ("samples", "stats", "last_position", "last_step_size", "inverse_mass"):
        torch.testing.assert_close(getattr(fit, name), getattr(other, name), rtol=0, atol=0)


@pytest.mark.parametrize("dense_mass", [False, True])
@pytest.mark.parametrize("columns", [1, 4])
def test_moments_are_those_of_the_exact_posterior(session, columns, dense_mass):
    data = linear.data(columns=columns)
    fit = session.nuts(*data, draws=10_000, dense_mass=dense_mass, seed=0)
    assert_posterior(session, fit.samples, data)
    assert fit.divergences == 0
    assert fit.samples["weights"].shape == (4, 10_000, columns)
    torch.testing.assert_close(fit.samples["wait"], 1 / fit.samples["rate/day"])


@pytest.mark.parametrize(
    "options", [{"max_depth": 1}, {"max_depth": 2}, {"target_accept": 0.4}], ids=str
)
def test_shallow_trees_and_coarse_steps_keep_the_posterior(session, options):
    data = linear.data(columns=2, shared=0.5)
    fit = session.nuts(*data, draws=20_000, **options, seed=0)
    assert_posterior(session, fit.samples, data)
    assert fit.stats["n_steps"].max() < 2 ** options.get("max_depth", 10)


def test_without_rows_the_posterior_is_the_prior(session):
    data = linear.data().first(0)
    assert_posterior(session, session.nuts(*data, seed=0).samples, data)


def test_a_wall_gives_divergences_and_a_truncated_posterior(session):
    exact = linear.data().posterior()
    mean, sd = float(exact.mean[0]), float(exact.stddev[0])
    fit = session.nuts(*linear.data(wall=mean + sd), draws=4000, seed=0)
    first = fit.samples["weights"][..., 0]
    assert first.max() < mean + sd
    assert_mean(session, first, stats.truncnorm(-math.inf, 1, mean, sd).mean())
    assert fit.divergences == fit.stats["diverging"].sum() > 100


def test_warmup_finds_scales_that_differ_a_millionfold(session):
    data = linear.data(shared=0)
    data = data._replace(x=data.x * torch.tensor([1e5, 1e2, 1, 1e-3]))
    fit = session.nuts(*data, seed=0)
    assert_posterior(session, fit.samples, data)
    ratios = fit.inverse_mass[:, 0, 1:] / data.posterior().variance
    assert ratios.log().abs().max() < math.log(2)
    assert fit.stats["n_steps"].double().mean() < 10


def test_a_dense_mass_matrix_is_the_covariance_and_shortens_trajectories(session):
    data = linear.data(shared=20)
    diagonal, dense = (
        session.nuts(*data, warmup=1000, dense_mass=x, seed=0) for x in (False, True)
    )
    whitened = data.posterior().precision_matrix @ dense.inverse_mass[:, 1:, 1:]
    assert torch.linalg.eigvals(whitened).real.log().abs().max() < math.log(2.5)
    assert dense.stats["n_steps"].sum() < diagonal.stats["n_steps"].sum() / 4


@pytest.mark.parametrize("target", [0.6, 0.8, 0.95])
def test_the_step_size_is_tuned_to_the_target(session, target):
    fit = session.nuts(*linear.data(), target_accept=target, seed=0)
    # The averaged step is a little shorter than the ones that were tried, as in Pyro.
    assert target - 0.03 < fit.stats["acceptance_rate"].mean() < target + 0.65 * (1 - target)
    assert (fit.stats["step_size"] == fit.last_step_size[:, None]).all()


def test_statistics_belong_to_their_draws(session):
    data = linear.data()
    fit = session.nuts(*data, chains=2, seed=0)
    z = torch.cat([fit.samples["rate/day"].log()[..., None], fit.samples["weights"]], -1)
    torch.testing.assert_close(fit.last_position, z[:, -1])
    for draw in (0, 17, 999):
        density, _ = session.log_density(z[1, draw], *data)
        torch.testing.assert_close(fit.stats["lp"][1, draw], density)
    assert_mean(session, fit.stats["energy"] + fit.stats["lp"], z.shape[-1] / 2)
    depth, steps = fit.stats["tree_depth"], fit.stats["n_steps"]
    assert ((2**depth - 1 <= steps) & (steps < 2 ** (depth + 1))).all()


@pytest.mark.parametrize("dense_mass", [False, True])
def test_draws_depend_on_the_seed_and_not_on_threads(linear_library, session, dense_mass):
    data, options = linear.data(), {"warmup": 100, "draws": 50, "dense_mass": dense_mass}
    fit = session.nuts(*data, chains=5, seed=3, **options)
    for threads in (2, 3, 8):
        with linear_library.session(threads) as other:
            other.nuts(*linear.data(seed=2, columns=6), **options, seed=0)
            assert_same(other.nuts(*data, chains=5, seed=3, **options), fit)
            alone = other.nuts(*data, chains=1, seed=3, **options)
            assert torch.equal(alone.samples["weights"][0], fit.samples["weights"][0])
    reseeded = session.nuts(*data, chains=5, seed=4, **options)
    assert len(torch.cat([fit.last_position, reseeded.last_position]).unique()) == 10 * 5


@pytest.mark.parametrize("dense_mass", [False, True])
def test_a_warm_start_follows_arriving_data(session, dense_mass):
    data = linear.data(rows=60)
    fit = session.nuts(*data.first(5), draws=10, chains=2, dense_mass=dense_mass, seed=0)
    for rows in range(6, 60):
        fit = session.nuts(*data.first(rows), start=fit, warmup=50, draws=10, seed=rows)
    fit = session.nuts(*data, start=pickle.loads(pickle.dumps(fit)), warmup=50, draws=3000, seed=0)
    assert_posterior(session, fit.samples, data)
    assert fit.inverse_mass.shape == (4, 5 if dense_mass else 1, 5)
    assert fit.stats["n_steps"].double().mean() < 15


def test_without_warmup_an_earlier_fit_goes_on_unchanged(session):
    data = linear.data()
    earlier = session.nuts(*data, draws=1, dense_mass=True, seed=0)
    fit = session.nuts(*data, start=earlier, warmup=0, seed=1)
    assert torch.equal(fit.last_step_size, earlier.last_step_size)
    assert torch.equal(fit.inverse_mass, earlier.inverse_mass)
    assert_posterior(session, fit.samples, data)
    diagonal = session.nuts(*data, start=earlier, warmup=0, draws=1, dense_mass=False, seed=0)
    assert torch.equal(diagonal.inverse_mass[:, 0], earlier.inverse_mass.diagonal(0, 1, 2))


def test_a_given_point_starts_chains_where_none_would_be_found(session):
    fit = session.nuts(*linear.data(wall=-50.0), start=[0, -51, 0, 0, 0], draws=10, seed=0)
    assert fit.samples["weights"][..., 0].max() < -50


def test_a_table_that_is_read_in_blocks_gives_the_exact_posterior():
    def model(x, y):
        weights = pyro.sample("weights", dist.Normal(0, linear.PRIOR).expand([16]).to_event(1))
        pyro.sample("y", dist.Normal(x @ weights, linear.NOISE).to_event(1), obs=y)

    rows = {0: torch.export.Dim("n", max=5000)}
    x, _, y = linear.data(seed=0, rows=7, columns=16)
    with compiled_graphs() as graphs:
        lib = torchferry.compile_pyro(model, (x, y), dynamic_shapes=(rows, rows))
    assert any(graph.is_repeated and nodes_of(graph, While) for graph in graphs)
    for count in (2500, 1100):
        data = linear.data(seed=count, rows=count, columns=16, shared=0.0)
        exact = data.posterior()
        weights = lib.nuts(data.x, data.y, chains=2, seed=0).samples["weights"]
        standard = (weights - exact.mean) / exact.stddev
        assert standard.mean((0, 1)).abs().max() < 0.15
        assert (standard.std((0, 1)) - 1).abs().max() < 0.15

"""Unchanged Pyro gives on our torch what it gives on PyTorch, from the same seed."""

import contextlib
import io

import pytest
import torch

from tests.support.eager import assert_same, on_ours, seeded
from tests.support.manual import example

pytestmark = pytest.mark.filterwarnings("ignore")


def in_double(program, *args):
    """So that rounding does not send the two runs down different paths."""
    import pyro

    pyro.clear_param_store()
    pyro.set_rng_seed(0)
    torch.set_default_dtype(torch.float64)
    try:
        return program(pyro, pyro.distributions, *args)
    finally:
        torch.set_default_dtype(torch.float32)
        pyro.clear_param_store()


def regression(pyro, dist):
    x = seeded(12, 2, dtype="float64")

    def model(y=None):
        weights = pyro.sample("weights", dist.Normal(0, 1).expand([2]).to_event(1))
        noise = pyro.sample("noise", dist.LogNormal(0, 1))
        with pyro.plate("rows", len(x)):
            return pyro.sample("y", dist.Normal(x @ weights, noise), obs=y)

    return model, x[:, 0] - 2 * x[:, 1] + seeded(12, dtype="float64") / 4


def fit(pyro, model, guide, loss, *data):
    svi = pyro.infer.SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.05}), loss)
    return [svi.step(*data) for _ in range(8)]


def autoguide(pyro, dist, name):
    model, y = regression(pyro, dist)
    guide = getattr(pyro.infer.autoguide, name)(model)
    losses = fit(pyro, model, guide, pyro.infer.Trace_ELBO(), y)
    draws = pyro.infer.Predictive(model, guide=guide, num_samples=3)()
    return losses, {site: value.detach() for site, value in draws.items()}


def enumeration(pyro, dist):
    def model(data):
        means = pyro.param("means", torch.tensor([-1.0, 1.0]))
        moves = pyro.param("moves", torch.eye(2) + 1, constraint=dist.constraints.simplex)
        state = 0
        for at in pyro.markov(range(len(data))):
            state = pyro.sample(
                f"z{at}", dist.Categorical(moves[state]), infer={"enumerate": "parallel"}
            )
            pyro.sample(f"y{at}", dist.Normal(means[state], 1), obs=data[at])

    data = seeded(6, dtype="float64")
    losses = fit(pyro, model, lambda data: None, pyro.infer.TraceEnum_ELBO(0), data)
    decoded = pyro.infer.infer_discrete(model, first_available_dim=-1, temperature=0)
    return losses, pyro.poutine.trace(decoded).get_trace(data).nodes["z3"]["value"]


def score_function(pyro, dist):
    def model():
        coin = pyro.sample("coin", dist.Bernoulli(0.3))
        pyro.sample("y", dist.Normal(coin * 2, 1), obs=torch.tensor(1.5))

    def guide():
        pyro.sample("coin", dist.Bernoulli(logits=pyro.param("odds", torch.tensor(0.0))))

    return fit(pyro, model, guide, pyro.infer.TraceGraph_ELBO()), pyro.param("odds").item()


def nuts(pyro, dist):
    model, y = regression(pyro, dist)
    kernel = pyro.infer.NUTS(model, full_mass=True, max_tree_depth=4)
    mcmc = pyro.infer.MCMC(kernel, num_samples=8, warmup_steps=8, disable_progbar=True)
    mcmc.run(y)
    return mcmc.get_samples(), mcmc.diagnostics()["noise"]["n_eff"]


def gaussian_process(pyro, dist):
    from pyro.contrib import gp

    x = torch.linspace(0, 3, 10)
    model = gp.models.SparseGPRegression(x, x.sin(), gp.kernels.Matern52(1), Xu=x[::3].clone())
    losses = gp.util.train(model, num_steps=5)
    return losses, model(torch.tensor([0.4, 2.2]))


def experimental_design(pyro, dist):
    from pyro.contrib.oed.eig import nmc_eig

    def model(design):
        with pyro.plate_stack("designs", design.shape):
            threshold = pyro.sample("threshold", dist.Normal(0, 1))
            return pyro.sample("y", dist.Bernoulli(logits=3 * (design - threshold)))

    return nmc_eig(model, torch.tensor([-2.0, 0.0, 1.0]), "y", "threshold", N=40, M=10)


def forecast(pyro, dist):
    from pyro.contrib.forecast import Forecaster, ForecastingModel

    class Drift(ForecastingModel):
        def model(self, zero_data, covariates):
            with self.time_plate:
                steps = pyro.sample("steps", dist.Normal(zero_data, 0.1).to_event(1))
            self.predict(dist.Normal(0, 0.3), steps.cumsum(-2))

    data, covariates = seeded(10, 1, dtype="float64"), torch.zeros(13, 0)
    forecaster = Forecaster(Drift(), data, covariates[:10], num_steps=5, log_every=0)
    return forecaster.losses, forecaster(data, covariates, num_samples=2)


@pytest.mark.parametrize(
    "name", ["AutoDelta", "AutoNormal", "AutoMultivariateNormal", "AutoIAFNormal", "AutoGaussian"]
)
def test_svi_with_an_autoguide(name):
    assert_same(in_double, autoguide, name)


@pytest.mark.parametrize(
    "program", [enumeration, score_function, nuts, gaussian_process, experimental_design, forecast]
)
def test_other_inference(program):
    assert_same(in_double, program)


def test_the_guides_example():
    def program(code):
        printed = io.StringIO()
        with contextlib.redirect_stdout(printed):
            exec(code, {})
        return float(printed.getvalue())

    code = example("docs/guides/eager.md", "python", "tosses")
    assert on_ours(program, code) == pytest.approx(30 / 40, abs=0.03)

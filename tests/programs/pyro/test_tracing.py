"""What a model may contain. Tracing is slow, so each model packs in many things."""

import math

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import config_enumerate
from pyro.infer.reparam import LocScaleReparam
from pyro.nn import PyroModule, PyroSample
from pyro.ops.indexing import Vindex
from torch.export import Dim

import torchferry
from tests.support.pyro.oracle import assert_density_matches, in_float64

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::UserWarning")]
N, M = {0: Dim("n", max=20)}, {0: Dim("m", max=20)}


def reals(*shape):
    return torch.randn(shape, dtype=torch.float64)


def families(real, positive, share):
    """Those that the catalogue does not observe, with parameters that a gradient goes through."""
    pair, shapes = torch.stack([real, share]), torch.stack([positive, 1 + share])
    matrix = torch.eye(2) * positive + share
    return {
        "LogNormal": dist.LogNormal(real, positive),
        "StudentT": dist.StudentT(1 + positive, real, share),
        "Cauchy": dist.Cauchy(real, positive),
        "HalfCauchy": dist.HalfCauchy(positive),
        "HalfNormal": dist.HalfNormal(positive),
        "HalfStudentT": dist.FoldedDistribution(dist.StudentT(3.0, 0.0, positive)),
        "Laplace": dist.Laplace(real, positive),
        "Gamma": dist.Gamma(1 + positive, share),
        "InverseGamma": dist.InverseGamma(1 + positive, share),
        "Weibull": dist.Weibull(positive, 1 + share),
        "Beta": dist.Beta(1 + positive, 1 + share),
        "Dirichlet": dist.Dirichlet(1 + shapes),
        "Bernoulli": dist.Bernoulli(share),
        "Binomial": dist.Binomial(9, logits=real),
        "BetaBinomial": dist.BetaBinomial(positive, share, 9),
        "Categorical": dist.Categorical(logits=pair),
        "OrderedLogistic": dist.OrderedLogistic(real, shapes.cumsum(0)),
        "Geometric": dist.Geometric(share),
        "NegativeBinomial": dist.NegativeBinomial(positive, share),
        "GammaPoisson": dist.GammaPoisson(positive, share),
        "ZeroInflatedPoisson": dist.ZeroInflatedPoisson(positive, gate=share),
        "MultivariateNormal": dist.MultivariateNormal(pair, precision_matrix=matrix),
        "MixtureSameFamily": dist.MixtureSameFamily(
            dist.Categorical(logits=pair), dist.Normal(pair, shapes)
        ),
    }


def observing(observations):
    real = pyro.sample("real", dist.Cauchy(0.0, 1.0))
    positive = pyro.sample("positive", dist.InverseGamma(3.0, 2.0))
    share = pyro.sample("share", dist.Uniform(0.1, 0.9))
    with pyro.plate("rows", 3):
        for name, family in families(real, positive, share).items():
            pyro.sample(name, family, obs=observations[name])


def test_the_usual_distributions_can_be_observed():
    def data():
        with in_float64():
            made = families(*torch.tensor([0.3, 1.5, 0.4]))
            return ({name: family.sample([3]) for name, family in made.items()},)

    library = torchferry.compile_pyro(observing, data())
    for _ in range(3):
        assert_density_matches(library, observing, data())


class Panel(PyroModule):
    def __init__(self):
        super().__init__()
        self.line = PyroModule[torch.nn.Linear](2, 1)
        self.line.weight = PyroSample(dist.Normal(0.0, 1.0).expand([1, 2]).to_event(2))
        self.line.bias = PyroSample(dist.Laplace(0.0, 1.0).expand([1]).to_event(1))

    def forward(self, x, ease, y, label):
        people, items = pyro.plate("people", len(x), dim=-2), pyro.plate("items", len(ease), dim=-1)
        mean, noise = self.line(x), 0.1
        for step in pyro.plate("steps", 2):
            noise = noise + pyro.sample(f"{label} {step}", dist.Exponential(1.0))
        with people as everyone, poutine.reparam(config={"level": LocScaleReparam(0.0)}):
            level = pyro.sample("level", dist.Normal(mean[everyone], noise))
        with items:
            shift = pyro.sample("shift", dist.Normal(pyro.subsample(ease, event_dim=0), 1.0))
        with people, items:
            pyro.sample("y", dist.Normal(level + shift, 1.0).mask(y < 1), obs=y)


def test_a_module_with_crossed_plates_of_two_dynamic_sizes():
    def data(people, items):
        return reals(people, 2), reals(items), reals(people, items), 'a "noise" */'

    with in_float64():
        model = Panel()
    shapes = (N, M, {0: N[0], 1: M[0]}, None)
    # The examples' sizes equal each other and the features', which tracing must not take to heart.
    library = torchferry.compile_pyro(model, data(2, 2), dynamic_shapes=shapes)
    for people, items in (2, 2), (5, 3), (1, 4), (20, 1):
        assert_density_matches(library, model, data(people, items))
    with pytest.raises(torchferry.InputError):
        library.log_density(torch.zeros(9), *data(5, 3))
    assert 'a "noise" */ 1' in library.signature["pyro"]["latents"]
    assert "level" in library.signature["pyro"]["sites"]


@config_enumerate
def hidden_markov(is_kept, y):
    moves = pyro.sample("moves", dist.Dirichlet(torch.ones(2, 2)).to_event(1))
    means = pyro.sample("means", dist.Normal(torch.zeros(2, 2), 1.0).to_event(2))
    regime = pyro.sample("regime", dist.Bernoulli(0.3)).long()
    with pyro.plate("series", len(y)), poutine.mask(mask=is_kept):
        state = 0
        for time in pyro.markov(range(3)):
            state = pyro.sample(f"state_{time}", dist.Categorical(moves[state]))
            pyro.sample(f"y_{time}", dist.Normal(Vindex(means)[regime, state], 1), obs=y[:, time])


def test_a_chain_of_enumerated_sites_under_a_mask():
    # As many rows as z has elements.
    example = torch.ones(6, dtype=torch.bool), reals(6, 3)
    library = torchferry.compile_pyro(hidden_markov, example, dynamic_shapes=(N, N))
    for rows in 1, 2, 9:
        assert_density_matches(library, hidden_markov, (torch.arange(rows) % 3 < 2, reals(rows, 3)))
    draws = library.predict(None, is_kept=[True], y=[[0.0] * 3], draws=2000, seed=0)
    chosen = draws["means"][0, range(2000), draws["regime"][0].long(), draws["state_2"][0, :, 0]]
    assert (draws["y_2"].flatten() - chosen).std().item() == pytest.approx(1, abs=0.07)


def nested(y, *, floor):
    high = pyro.sample("high", dist.Uniform(floor, floor + 4))
    low = pyro.sample("low", dist.Uniform(floor, high))
    with pyro.plate("rows", len(y)):
        pyro.sample("y", dist.Normal(low, high - floor), obs=y)


def test_a_support_that_depends_on_another_latent_in_single_precision():
    """Pyro's NUTS is no oracle here, since it keeps the support of its first draw."""
    library = torchferry.compile_pyro(
        nested, (reals(4),), kwargs={"floor": torch.tensor(0.0)}, precision="float32"
    )
    z, y = reals(2).requires_grad_(), torch.randn(4)
    shares = z.sigmoid()
    width = 4 * shares[0]
    density = dist.Normal(7 + width * shares[1], width).log_prob(y + 8).sum()
    density += (shares * (1 - shares)).log().sum()
    got = library.log_density(z.detach(), y + 8, floor=torch.tensor(7.0))
    expected = density.detach().double(), *torch.autograd.grad(density, z)
    torch.testing.assert_close(got, expected, rtol=1e-5, atol=1e-5)


def averaging(y):
    spread = pyro.sample("spread", dist.HalfCauchy(torch.tensor([torch.ones(1), 2.0]).sum()))
    centre = pyro.sample("centre", dist.Normal(0.0, torch.tensor(len(y)).sqrt()))
    pyro.sample("mean", dist.Normal(centre, 1 / len(y) ** 0.5), obs=y.mean())
    with pyro.plate("rows", len(y)):
        pyro.sample("y", dist.Normal(centre, spread), obs=y)


def test_a_conditioned_model_with_its_size_in_parameters():
    model = poutine.condition(averaging, {"spread": torch.tensor(0.25)})
    library = torchferry.compile_pyro(model, (reals(4),), dynamic_shapes=(N,))
    for rows in 1, 9:
        assert_density_matches(library, model, (reals(rows),))
    draws = library.predict({"centre": torch.zeros(1, 2000)}, reals(9), seed=0)
    assert draws["y"].std().item() == pytest.approx(0.25, rel=0.05)
    assert draws["mean"].std().item() == pytest.approx(1 / 3, rel=0.05)


def flat(y):
    scale = pyro.sample("scale", dist.ImproperUniform(dist.constraints.real, (), ()))
    seen = y[~y.isnan()]
    pyro.sample("y", dist.Normal(0.0, scale), obs=seen)


def test_a_flat_prior_can_be_fitted_but_not_drawn_from():
    with pytest.warns(UserWarning, match="not be able to predict.*site 'scale'"):
        library = torchferry.compile_pyro(flat, (reals(4),), dynamic_shapes=(N,))
    y = torch.tensor([1.0, math.nan, -3.0], dtype=torch.float64)
    density, gradient = library.log_density([2.0], y)
    assert density.item() == pytest.approx(-10 / 8 - math.log(8 * math.pi), rel=1e-12)
    assert gradient.item() == pytest.approx(10 / 8 - 1, rel=1e-12)
    assert library.log_density([-2.0], y)[0] == -math.inf
    with pytest.raises(torchferry.Error, match="predict"):
        library.predict(None, y, seed=0)

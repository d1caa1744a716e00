"""Pyro models as their users write them, each with a way to make fresh data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.infer import config_enumerate
from torch.distributions import constraints
from torch.export import Dim

import torchferry

MOST_ROWS = 200
ROWS = {0: Dim("n", min=0, max=MOST_ROWS)}


@dataclass(frozen=True)
class Example:
    model: Callable[..., Any]
    make: Callable[[int], tuple[Any, ...]]
    rows: int
    dynamic_shapes: Any

    def data(self, seed: int = 0, rows: int | None = None) -> tuple[Any, ...]:
        """The model's arguments, with floats in float64."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            made = self.make(rows or self.rows)
        return tuple(x.double() if x.is_floating_point() else x for x in made)

    def compile(self, **options: Any) -> Any:
        return torchferry.compile_pyro(
            self.model, self.data(), dynamic_shapes=self.dynamic_shapes, **options
        )


CATALOGUE: dict[str, Example] = {}


def example(make: Callable[[int], tuple[Any, ...]], rows: int, *dynamic_shapes: Any) -> Any:
    def add(model: Callable[..., Any]) -> Callable[..., Any]:
        CATALOGUE[model.__name__] = Example(model, make, rows, dynamic_shapes)
        return model

    return add


def _schools(rows):
    sigma = 9 + 9 * torch.rand(rows)
    return sigma, 8 + (sigma + 3) * torch.randn(rows)


SCHOOLS = (
    torch.tensor([15.0, 10, 16, 11, 9, 11, 10, 18], dtype=torch.float64),
    torch.tensor([28.0, 8, -3, 7, -1, 1, 18, 12], dtype=torch.float64),
)
"""Rubin's (1981) standard errors and effects."""


@example(_schools, 8, ROWS, ROWS)
def eight_schools(sigma, y=None):
    mu = pyro.sample("mu", dist.Normal(0.0, 5.0))
    tau = pyro.sample("tau", dist.HalfCauchy(5.0))
    with pyro.plate("schools", len(sigma)):
        eta = pyro.sample("eta", dist.Normal(0.0, 1.0))
        theta = pyro.deterministic("theta", mu + tau * eta, event_dim=0)
        pyro.sample("y", dist.Normal(theta, sigma), obs=y)


def _labelled(rows):
    x = torch.randn(rows, 3)
    return x, torch.bernoulli(torch.sigmoid(x @ torch.tensor([1.0, -1.0, 0.5]) + 0.3))


@example(_labelled, 40, ROWS, ROWS)
def logistic_regression(x, y=None):
    weights = pyro.sample("weights", dist.Normal(torch.zeros(x.shape[1]), 2.0).to_event(1))
    bias = pyro.sample("bias", dist.Cauchy(0.0, 2.5))
    with pyro.plate("rows", x.shape[0]):
        pyro.sample("y", dist.Bernoulli(logits=x @ weights + bias), obs=y)


GROUPS = 4


def _grouped(rows):
    group, x = torch.randint(GROUPS, (rows,)), torch.randn(rows)
    return group, x, 1.5 * torch.randn(GROUPS)[group] + 0.7 * x + 0.5 * torch.randn(rows)


@example(_grouped, 40, ROWS, ROWS, ROWS)
def hierarchical_regression(group, x, y=None):
    mean = pyro.sample("mean", dist.Normal(0.0, 2.0))
    spread = pyro.sample("spread", dist.LogNormal(0.0, 0.5))
    slope = pyro.sample("slope", dist.StudentT(4.0, 0.0, 1.0))
    noise = pyro.sample("noise", dist.HalfNormal(1.0))
    with pyro.plate("groups", GROUPS):
        intercept = pyro.sample("intercept", dist.Normal(mean, spread))
    with pyro.plate("rows", len(x)):
        pyro.sample("y", dist.StudentT(5.0, intercept[group] + slope * x, noise), obs=y)


def _correlated(rows):
    return (torch.randn(rows, 3) @ torch.tensor([[1.0, 0.6, 0], [0, 0.8, -0.5], [0, 0, 1.2]]),)


@example(_correlated, 25, ROWS)
def lkj(y):
    scales = pyro.sample("scales", dist.Gamma(3.0, 3.0).expand([3]).to_event(1))
    factor = pyro.sample("factor", dist.LKJCholesky(3, 2.0))
    with pyro.plate("rows", len(y)):
        rows = dist.MultivariateNormal(torch.zeros(3), scale_tril=scales[:, None] * factor)
        pyro.sample("y", rows, obs=y)


def _curve(rows):
    x = 4 * torch.rand(rows)
    return x, torch.sin(2 * x) + 0.3 * torch.randn(rows)


@example(_curve, 12, ROWS, ROWS)
def gaussian_process(x, y=None):
    length = pyro.sample("length", dist.LogNormal(0.0, 0.5))
    height = pyro.sample("height", dist.LogNormal(0.0, 0.5))
    noise = pyro.sample("noise", dist.LogNormal(-1.0, 0.5))
    kernel = height**2 * torch.exp(-0.5 * ((x[:, None] - x) / length) ** 2)
    covariance = kernel + noise**2 * torch.eye(len(x))
    pyro.sample("y", dist.MultivariateNormal(torch.zeros(len(x)), covariance), obs=y)


CENTRES = torch.tensor([-3.0, 0.0, 3.0])


def _clusters(rows):
    return (CENTRES[torch.randint(3, (rows,))] + 0.6 * torch.randn(rows),)


@example(_clusters, 30, ROWS)
@config_enumerate
def mixture(y):
    weights = pyro.sample("weights", dist.Dirichlet(2 * torch.ones(3)))
    scale = pyro.sample("scale", dist.LogNormal(-0.5, 0.3))
    with pyro.plate("components", 3):
        centres = pyro.sample("centres", dist.Normal(CENTRES, 0.5))
    with pyro.plate("rows", len(y)):
        component = pyro.sample("component", dist.Categorical(weights))
        pyro.sample("y", dist.Normal(centres[component], scale), obs=y)


def positive(name, start):
    return pyro.param(name, start, constraint=constraints.positive)


def mixture_guide(y):
    pyro.sample("weights", dist.Dirichlet(positive("counts", torch.ones(3))))
    pyro.sample("scale", dist.Gamma(positive("shape", torch.tensor(9.0)), 9.0))
    with pyro.plate("components", 3):
        pyro.sample("centres", dist.Normal(pyro.param("loc", y.mean() + torch.arange(3)), 0.1))


def _tallies(rows):
    trials = torch.randint(1, 12, (rows,)).float()
    return (
        trials,
        torch.binomial(trials, torch.full((rows,), 0.3)),
        torch.poisson(torch.full((rows,), 3.0)),
        torch.empty(rows).exponential_(2.0),
        torch.randint(3, (rows,)),
    )


@example(_tallies, 10, *[ROWS] * 5)
def conjugate_pairs(trials, successes=None, counts=None, waits=None, kinds=None):
    chance = pyro.sample("chance", dist.Beta(2.0, 3.0))
    rate = pyro.sample("rate", dist.Gamma(2.0, 0.5))
    hazard = pyro.sample("hazard", dist.Exponential(1.0))
    shares = pyro.sample("shares", dist.Dirichlet(torch.ones(3)))
    with pyro.plate("rows", len(trials)):
        pyro.sample("successes", dist.Binomial(trials, chance), obs=successes)
        pyro.sample("counts", dist.Poisson(rate), obs=counts)
        pyro.sample("waits", dist.Exponential(hazard), obs=waits)
        pyro.sample("kinds", dist.Categorical(shares), obs=kinds)


def _overdispersed(rows):
    x = torch.randn(rows)
    return x, dist.NegativeBinomial(4.0, logits=0.5 * x).sample()


@example(_overdispersed, 30, ROWS, ROWS)
def negative_binomial(x, y=None):
    slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
    shape = pyro.sample("shape", dist.Gamma(4.0, 1.0))
    pyro.factor("gentle", -0.1 * slope**4)
    with pyro.plate("rows", len(x)):
        pyro.sample("y", dist.NegativeBinomial(shape, logits=slope * x), obs=y)


@example(lambda rows: (3 * torch.rand(rows),), 6, ROWS)
def taxicab(y):
    """The support of the latent depends on the data."""
    limit = pyro.sample("limit", dist.Uniform(y.max(), 10.0))
    with pyro.plate("rows", len(y)):
        pyro.sample("y", dist.Uniform(0.0, limit), obs=y)


def _gappy(rows):
    is_seen = torch.rand(rows) < 0.7
    return is_seen, 0.5 + torch.rand(rows), torch.where(is_seen, 1 + torch.randn(rows), 0.0)


@example(_gappy, 15, ROWS, ROWS, ROWS)
def weighted_mean(is_seen, weight, y=None):
    mean = pyro.sample("mean", dist.Normal(0.0, 2.0))
    with pyro.plate("rows", len(weight)), poutine.mask(mask=is_seen), poutine.scale(scale=weight):
        pyro.sample("y", dist.Normal(mean, 1.0), obs=y)

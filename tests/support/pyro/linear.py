"""A model whose posterior is known exactly, and is normal in the unconstrained space."""

import math
from typing import NamedTuple

import pyro
import pyro.distributions as dist
import torch
from torch.distributions import MultivariateNormal, constraints

PRIOR, NOISE = 2.0, 0.5
RATE_LOC, RATE_SCALE = 1.0, 0.6
NO_WALL = 1e30


def model(x, wall, y=None):
    """`rate` keeps its prior. The first weight cannot pass `wall`."""
    rate = pyro.sample("rate/day", dist.LogNormal(RATE_LOC, RATE_SCALE))
    weights = pyro.sample("weights", dist.Normal(torch.zeros(x.shape[1]), PRIOR).to_event(1))
    pyro.deterministic("wait", 1 / rate)
    pyro.factor("inside", torch.where(weights[0] < wall, 0.0, -math.inf))
    with pyro.plate("rows", x.shape[0]):
        pyro.sample("y", dist.Normal(x @ weights, NOISE), obs=y)


def guide(x, wall, y=None):
    loc = pyro.param("loc", torch.zeros(x.shape[1]))
    scale = pyro.param("scale", torch.full([x.shape[1]], 0.2), constraint=constraints.positive)
    rate_loc = pyro.param("rate.loc", torch.tensor(0.0))
    pyro.sample("rate/day", dist.LogNormal(rate_loc, RATE_SCALE))
    pyro.sample("weights", dist.Normal(loc, scale).to_event(1))


class Data(NamedTuple):
    x: torch.Tensor
    wall: torch.Tensor
    y: torch.Tensor

    def first(self, rows):
        return self._replace(x=self.x[:rows], y=self.y[:rows])

    def posterior(self):
        """Of the weights, without the wall."""
        precision = self.x.T @ self.x / NOISE**2 + torch.eye(self.x.shape[1]) / PRIOR**2
        mean = torch.linalg.solve(precision, self.x.T @ self.y / NOISE**2)
        return MultivariateNormal(mean, precision_matrix=precision)

    def log_evidence(self):
        covariance = PRIOR**2 * self.x @ self.x.T + NOISE**2 * torch.eye(len(self.y))
        return MultivariateNormal(torch.zeros_like(self.y), covariance).log_prob(self.y)


def data(seed=1, rows=30, columns=4, shared=1.0, wall=NO_WALL):
    """`shared` is the size of what the columns have in common, which correlates the weights."""
    generator = torch.Generator().manual_seed(seed)
    noise = torch.randn(rows, columns + 2, generator=generator, dtype=torch.float64)
    x = noise[:, 2:] + shared * noise[:, :1]
    y = x @ torch.linspace(-1, 1, columns, dtype=torch.float64) + NOISE * noise[:, 1]
    return Data(x, torch.tensor(wall, dtype=torch.float64), y)

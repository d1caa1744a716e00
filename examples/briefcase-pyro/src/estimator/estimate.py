"""A quantity's true value, from measurements of which a few may be wild. It is ordinary Pyro."""

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC, NUTS


def model(measurements: torch.Tensor) -> None:
    value = pyro.sample("value", dist.Normal(0.0, 10.0))
    noise = pyro.sample("noise", dist.LogNormal(0.0, 1.0))
    with pyro.plate("measurements", len(measurements)):
        pyro.sample("measured", dist.StudentT(3.0, value, noise), obs=measurements)


def estimate(values: list[float]) -> list[float]:
    """The posterior's 5%, 50% and 95% quantiles."""
    data = torch.tensor(values, dtype=torch.float64)
    if len(set(values)) < 2 or not data.isfinite().all():
        raise ValueError("Give at least two different numbers.")
    # The priors are in units of the data's own spread.
    centre = data.median()
    spread = (data - centre).abs().mean()
    chain = MCMC(NUTS(model), num_samples=400, warmup_steps=150, disable_progbar=True)
    chain.run(((data - centre) / spread).float())
    draws = centre + spread * chain.get_samples()["value"].double()
    return draws.quantile(draws.new_tensor([0.05, 0.5, 0.95])).tolist()

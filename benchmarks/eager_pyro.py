"""Pyro's models and methods for eager_cases.py."""

from collections.abc import Callable

import pyro
import pyro.distributions as dist
import torch
from eager_cases import Step, Tensors
from pyro import poutine
from pyro.infer import MCMC, NUTS, SVI, Trace_ELBO, TraceEnum_ELBO, config_enumerate
from pyro.infer.autoguide import AutoDelta, AutoNormal, init_to_feasible
from pyro.infer.mcmc.util import initialize_model
from pyro.ops.integrator import potential_grad
from torch import Tensor

Model = Callable[[], None]
COMPONENTS = 4


def schools(sigma: Tensor, y: Tensor) -> None:
    mu = pyro.sample("mu", dist.Normal(0.0, 5.0))
    tau = pyro.sample("tau", dist.HalfCauchy(5.0))
    with pyro.plate("schools", len(y)):
        eta = pyro.sample("eta", dist.Normal(0.0, 1.0))
        pyro.sample("y", dist.Normal(mu + tau * eta, sigma), obs=y)


def logistic(x: Tensor, y: Tensor) -> None:
    w = pyro.sample("w", dist.Normal(x.new_zeros(x.shape[1]), 1).to_event(1))
    b = pyro.sample("b", dist.Normal(0.0, 1.0))
    with pyro.plate("rows", len(y)):
        pyro.sample("y", dist.Bernoulli(logits=x @ w + b), obs=y)


@config_enumerate
def mixture(y: Tensor) -> None:
    weights = pyro.sample("weights", dist.Dirichlet(torch.ones(COMPONENTS)))
    with pyro.plate("components", COMPONENTS):
        means = pyro.sample("means", dist.Normal(0.0, 10.0))
        scales = pyro.sample("scales", dist.Gamma(2.0, 2.0))
    with pyro.plate("rows", len(y)):
        which = pyro.sample("which", dist.Categorical(weights))
        pyro.sample("y", dist.Normal(means[which], scales[which]), obs=y)


def _rows() -> Tensors:
    x = torch.randn(1000, 20)
    return {"x": x, "y": (x @ torch.randn(20) / 3).sigmoid().bernoulli()}


DATA: dict[str, Callable[[], Tensors]] = {
    "schools": lambda: {
        "sigma": torch.tensor([15.0, 10, 16, 11, 9, 11, 10, 18]),
        "y": torch.tensor([28.0, 8, -3, 7, -1, 1, 18, 12]),
    },
    "logistic": _rows,
    "mixture": lambda: {"y": torch.randn(500) + 3 * torch.randint(COMPONENTS, (500,))},
}


def svi(model: Model, elbo: Callable[..., pyro.infer.ELBO] = Trace_ELBO) -> Step:
    """It times `AutoNormal`. The losses compared are `AutoDelta`'s, which draws nothing."""

    def fit(guide: type) -> SVI:
        pyro.clear_param_store()
        guessed = guide(poutine.block(model, hide=["which"]), init_loc_fn=init_to_feasible)
        return SVI(model, guessed, pyro.optim.Adam({"lr": 0.01}), elbo(max_plate_nesting=1))

    mode = fit(AutoDelta)
    losses = [torch.tensor([mode.step() for _ in range(2)])]
    timed = fit(AutoNormal)
    return lambda: (timed.step(), losses)[1]


def enumerating_svi(model: Model) -> Step:
    return svi(model, TraceEnum_ELBO)


def gradient(model: Model) -> Step:
    start, potential, _, _ = initialize_model(model)
    point = {name: torch.full_like(start[name], 0.1) for name in sorted(start)}

    def evaluate() -> list[Tensor]:
        gradients, energy = potential_grad(potential, point)
        return [*gradients.values(), energy]

    return evaluate


def nuts(model: Model) -> Step:
    """Ten iterations, with steps so short that every tree has all 15, whatever is drawn."""
    compared = gradient(model)()

    def sample() -> list[Tensor]:
        kernel = NUTS(model, step_size=1e-3, adapt_step_size=False, max_tree_depth=4)
        MCMC(kernel, num_samples=5, warmup_steps=5, disable_progbar=True).run()
        return compared

    return sample

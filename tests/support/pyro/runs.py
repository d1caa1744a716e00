"""Long runs of Pyro's NUTS, for the models whose posteriors have no exact form.

`python -m tests.support.pyro.runs` rewrites runs.json, in about four minutes.
"""

import json
from pathlib import Path

import pyro
import torch
from pyro.infer import MCMC, NUTS
from pyro.ops.stats import effective_sample_size

from tests.support.pyro.models import CATALOGUE
from tests.support.pyro.oracle import in_float64

PATH = Path(__file__).with_suffix(".json")
WARMUP = 400
DRAWS = {"hierarchical_regression": 5000, "mixture": 4000}


def average(draws):
    """Over the first two axes, chains and draws; and its Monte Carlo standard error."""
    worth = effective_sample_size(draws).clamp(max=draws.shape[0] * draws.shape[1])
    return draws.mean((0, 1)), (draws.var((0, 1)) / worth).sqrt()


def run(name):
    example = CATALOGUE[name]
    data = example.data(seed=7)
    pyro.set_rng_seed(0)
    with in_float64():
        kernel = NUTS(example.model, jit_compile=True, ignore_jit_warnings=True)
        chain = MCMC(kernel, DRAWS[name], WARMUP, disable_progbar=True)
        chain.run(*data)
    sites = {}
    for site, draws in chain.get_samples(group_by_chain=True).items():
        mean, mean_error = average(draws)
        moments = mean, mean_error, *average((draws - mean) ** 2)
        keys = "mean", "mean_error", "variance", "variance_error"
        sites[site] = {key: moment.tolist() for key, moment in zip(keys, moments, strict=True)}
    return {
        "pyro": pyro.__version__,
        "draws": DRAWS[name],
        "divergences": len(chain.diagnostics()["divergences"]["chain 0"]),
        "data": [tensor.tolist() for tensor in data],
        "sites": sites,
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    lines = (f" {json.dumps(name)}: {json.dumps(run(name))}" for name in DRAWS)
    PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")

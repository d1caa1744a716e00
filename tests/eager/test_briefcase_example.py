import pytest
import torch
from torch.distributions import Normal, StudentT

from tests.support import ROOT
from tests.support.eager import on_ours, raised_on_ours

pytestmark = pytest.mark.slow

LOGIC = str(ROOT / "examples/briefcase-pyro/src/estimator/estimate.py")


def estimate(path, values):
    import runpy

    return runpy.run_path(path)["estimate"](values)


def test_the_estimate_is_that_of_quadrature():
    data = torch.tensor([9.8, 10.1, 9.9, 10.3, 10.0, 14.2])
    centre, spread = data.median(), (data - data.median()).abs().mean()
    value, log_noise = torch.linspace(5, 15, 2001), torch.linspace(-6, 4, 201)[:, None]
    noise = spread * log_noise.exp()
    density = Normal(centre, 10 * spread).log_prob(value) + Normal(0, 1).log_prob(log_noise)
    density += StudentT(3, value[:, None], noise[..., None]).log_prob(data).sum(-1)
    share_below = density.logsumexp(0).softmax(0).cumsum(0)

    found = torch.tensor(on_ours(estimate, LOGIC, data.tolist()))
    shares = share_below[torch.searchsorted(value, found)]
    # Three standard errors, from 150 effective draws.
    assert (
        (shares - torch.tensor([0.05, 0.5, 0.95])).abs() < torch.tensor([0.05, 0.12, 0.05])
    ).all()


@pytest.mark.parametrize("values", [[], [1.0, 1.0], [1.0, float("inf")]])
def test_too_little_is_refused(values):
    assert "two different numbers" in raised_on_ours(estimate, LOGIC, values).trace

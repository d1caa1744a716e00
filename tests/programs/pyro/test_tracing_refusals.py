"""Models that would give a wrong answer are refused, by the site's name."""

import builtins
import math
import random
import types

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer.autoguide import AutoDiagonalNormal, AutoNormalMessenger
from torch.export import Dim

import torchferry
from torchferry import UnsupportedError, UsageError

Y = torch.tensor([0.5, 1.0, 2.0, 4.0])
REFUSED = []


def refused(kind, message):
    def add(model):
        REFUSED.append(pytest.param(model, kind, message, id=model.__name__))
        return model

    return add


def centre():
    return pyro.sample("centre", dist.Normal(0.0, 1.0))


def observe(y, mean):
    pyro.sample("y", dist.Normal(mean, 1.0), obs=y)


@refused(UnsupportedError, r"branches on.* the site 'centre'.*\n.*observe\(y, 1.0 if")
def branches_on_a_latent(y):
    observe(y, 1.0 if centre() > 0 else -1.0)


@refused(UnsupportedError, "Python number from, the site 'centre'")
def leaves_pytorch(y):
    observe(y, torch.tensor(centre().detach().numpy()))


@refused(UnsupportedError, "branches on.* the discrete site 'coin'")
def branches_on_a_discrete_latent(y):
    observe(y, centre() if pyro.sample("coin", dist.Bernoulli(0.5)) else -centre())


@refused(UnsupportedError, "Python number from, the input y")
def reads_the_data(y):
    observe(y, centre() + float(y.mean()))


@refused(UnsupportedError, "Python number from, the site 'centre'")
def lists_latents_in_a_new_tensor(y):
    observe(y, torch.tensor([centre(), 1.0]).sum())


@refused(UnsupportedError, "dimension 0 of y was asked to be dynamic")
def makes_a_float_of_the_size(y):
    observe(y, centre() * math.sqrt(1 / len(y)))


@refused(UnsupportedError, r"site 'y' \(Normal\) is given observed, which no density takes")
def misspells_obs(y):
    pyro.sample("y", dist.Normal(centre(), 1.0), observed=y)


@refused(UnsupportedError, r"site 'count' \(Poisson\) is latent")
def has_an_unbounded_discrete_latent(y):
    observe(y, centre() + pyro.sample("count", dist.Poisson(3.0)))


@refused(UnsupportedError, r"site 'heading' \(ProjectedNormal\) is latent")
def has_an_unsupported_distribution(y):
    observe(y, pyro.sample("heading", dist.ProjectedNormal(torch.ones(2)))[0])


@torch.library.custom_op("pyro_tests::tilt", mutates_args=())
def tilt(value: torch.Tensor) -> torch.Tensor:
    return value / 2


tilt.register_fake(torch.empty_like)


class Tilted(dist.Normal):
    def log_prob(self, value):
        return super().log_prob(value) + tilt(value)


@refused(UnsupportedError, r"(?s)tilt.*site 'y'")
def needs_an_unsupported_operator(y):
    pyro.sample("y", Tilted(centre(), 1.0), obs=y)


@refused(UnsupportedError, "the plate 'rows' subsamples")
def subsamples(y):
    mean = centre()
    with pyro.plate("rows", len(y), subsample_size=2) as chosen:
        observe(y[chosen], mean)


@refused(UnsupportedError, "the plate 'rows' subsamples")
def takes_a_batch(y):
    mean = centre()
    with pyro.plate("rows", 100, subsample=torch.arange(len(y))):
        observe(y, mean)


@refused(UnsupportedError, "site 'y' depends on random numbers")
def draws_by_itself(y):
    observe(y, centre() + torch.randn(()))


@refused(torchferry.UnsupportedError, "each call draws from a default argument")
def draws_in_python(y, generator=random.Random(0)):  # noqa: B008
    observe(y, centre() + generator.random())


@refused(UnsupportedError, "dimension 0 of y was asked to be dynamic")
def loops_over_the_rows(y):
    mean = centre()
    for row in pyro.plate("rows", len(y)):
        pyro.sample(f"y_{row}", dist.Normal(mean, 1.0), obs=y[row])


@refused(UnsupportedError, r"site 'y' \(Normal\) has a dimension that is in no plate")
def enumerates_without_a_plate(y):
    observe(y[:, None], centre() * pyro.sample("coin", dist.Bernoulli(0.5)))


@refused(UnsupportedError, r"site 'y' \(Normal\) is scaled and involves a discrete latent")
def scales_an_enumerated_site(y):
    mean = centre() * pyro.sample("coin", dist.Bernoulli(0.5))
    with pyro.plate("rows", len(y)), poutine.scale(scale=0.5):
        observe(y, mean)


@refused(UnsupportedError, r"site 'size' \(Uniform\) has a support that depends on a discrete site")
def has_a_support_for_each_case(y):
    coin = pyro.sample("coin", dist.Bernoulli(0.5))
    observe(y.sum(), pyro.sample("size", dist.Uniform(0.0, 1 + coin)))


@refused(UsageError, "two sites called 'centre'")
def repeats_a_name(y):
    observe(y, centre() + centre())


@refused(UsageError, "nothing to fit")
def has_no_latent(y):
    observe(y, 0.0)


@refused(UsageError, r"site 'y' \(Poisson\): expected observations that are whole numbers")
def has_examples_outside_the_support(y):
    pyro.sample("y", dist.Poisson(centre().exp()), obs=y)


@refused(UsageError, r"site 'size' \(HalfNormal\): expected its scale to be numbers above 0")
def has_a_bad_constant(y):
    observe(y, pyro.sample("size", dist.HalfNormal(-1.0)))


@pytest.mark.parametrize(("model", "kind", "message"), REFUSED)
def test_a_model_is_refused_and_nothing_stays_patched(model, kind, message):
    length = builtins.len
    with pytest.raises(kind, match=message):
        torchferry.compile_pyro(model, (Y,), dynamic_shapes=({0: Dim("n", max=9)},))
    assert builtins.len is length
    assert torch.get_default_dtype() == torch.float32
    assert not poutine.runtime.am_i_wrapped()


def test_data_in_a_record_is_refused():
    with pytest.raises(UnsupportedError, match="the argument data is a SimpleNamespace"):
        torchferry.compile_pyro(
            lambda data: observe(data.y, centre()), [types.SimpleNamespace(y=Y)]
        )


def test_an_automatic_guide_that_would_keep_the_examples_support_is_refused():
    def model(y):
        observe(y, pyro.sample("top", dist.Uniform(y.max(), 10.0)))

    with pytest.raises(UnsupportedError, match="support of site 'top' depends on the input y"):
        torchferry.compile_pyro(model, (Y,), guide=AutoDiagonalNormal)


def coins(y):
    observe(y.sum(), centre() * pyro.sample("coin", dist.Bernoulli(0.5)))


@pytest.mark.parametrize(
    ("guide", "message"),
    [
        (lambda y: None, "does not sample the latent site 'centre'"),
        (
            lambda y: pyro.sample("centre", dist.Normal(torch.zeros(2), 1.0)),
            r"site 'centre' has the shape \[\] in the model, and \[2\] in the guide",
        ),
        (
            lambda y: (centre(), pyro.sample("coin", dist.Bernoulli(0.5))),
            r"site 'coin' \(Bernoulli\) in the guide is not reparameterised",
        ),
        (
            lambda y: (centre(), pyro.sample("coin", dist.Delta(torch.tensor(1.0)))),
            "the guide samples the site 'coin', which is summed out",
        ),
        (AutoNormalMessenger, "AutoNormalMessenger runs inside the model"),
        ("normal", "guide must be a Pyro guide"),
    ],
)
def test_a_guide_is_refused(guide, message):
    with pytest.raises(torchferry.Error, match=message):
        torchferry.compile_pyro(coins, (Y,), guide=guide)

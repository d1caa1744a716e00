"""A negative index from the data is refused, unless the model has a use for it."""

import pyro
import pyro.distributions as dist
import pytest
import torch

import torchferry
from tests.support.pyro.oracle import assert_density_matches


def model(group, is_seen, parent, month):
    effect = pyro.sample("effect", dist.Normal(torch.zeros(3), 1.0).to_event(1))
    mean = effect[group.long()] + torch.where(parent >= 0, effect[parent], 0.0) + effect[month - 1]
    with pyro.plate("rows", 2):
        pyro.sample("y", dist.Normal(mean, 1.0).mask(is_seen), obs=torch.ones(2))


def test_only_in_rows_that_count_and_for_codes_as_they_are():
    codes, is_seen = torch.tensor([1, 2]), torch.tensor([True, False])
    library = torchferry.compile_pyro(model, (codes.double(), is_seen, codes, codes))
    data = torch.tensor([0.0, -1.0]).double(), is_seen, torch.tensor([-1, 0]), torch.tensor([0, 1])
    assert_density_matches(library, model, data)
    with pytest.raises(torchferry.InputError, match="expected an index of at least 0"):
        library.nuts(data[0], ~is_seen, *data[2:])

"""What Pyro itself answers, through its public interface."""

import contextlib

import pyro
import torch
from pyro.infer.mcmc.util import initialize_model

from torchferry.check.rng_replay import library_rng

TOLERANCE = {"rtol": 1e-9, "atol": 1e-9}


@contextlib.contextmanager
def in_float64():
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def density_at_random(model, data, spread=1.0):
    """A point of the space that Pyro's NUTS explores, and the density and gradient there."""
    with in_float64():
        start, potential, _, _ = initialize_model(model, data)
        sizes = {name: start[name].numel() for name in sorted(start)}
        z = (spread * torch.randn(sum(sizes.values()))).requires_grad_()
        pieces = zip(sizes, z.split(list(sizes.values())), strict=True)
        density = -potential({name: piece.view(start[name].shape) for name, piece in pieces})
        return z.detach(), (density.detach(), *torch.autograd.grad(density, z))


def assert_density_matches(library, model, data, spread=1.0):
    z, expected = density_at_random(model, data, spread)
    assert all(part.isfinite().all() for part in expected)
    torch.testing.assert_close(tuple(library.log_density(z, *data)), expected, **TOLERANCE)


def assert_elbo_matches(library, model, guide, data, elbo):
    """Both draw the same numbers."""
    store = pyro.get_param_store()
    with in_float64(), store.scope():
        elbo.differentiable_loss(model, guide, *data)
        names, free = zip(*sorted(store.named_parameters()), strict=True)
        for tensor in free:
            tensor.data = tensor.double() + 0.2 * torch.randn(tensor.shape)
        with library_rng(seed=5):
            loss = elbo.differentiable_loss(model, guide, *data)
            gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, free)])
    assert not store.keys() & set(names), "compiling left parameters behind"
    assert library.signature["pyro"]["params"] == list(names)
    with library.session() as session:
        session.seed(5)
        flat = torch.cat([tensor.detach().flatten() for tensor in free])
        got = [torch.tensor(x) for x in session.run_flat("pyro.elbo", [flat, *data])]
    torch.testing.assert_close(got, [loss.detach(), gradient], **TOLERANCE)

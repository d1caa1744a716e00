"""torch.func."""

import pytest
import torch

from tests.support.eager import assert_same, assert_same_error, seeded

pytestmark = pytest.mark.newest_torch


def laid_out(tree):
    """Strides are left open, as they follow from each batching rule."""
    return torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.contiguous, tree)


def closure_in_a_nested_call(x, w):
    grad = torch.func.grad
    return grad(lambda a: (a * grad(lambda b: (a * b * b).sum())(a)).sum())(x)


def no_grad_inside_and_outside(x, w):
    def f(a):
        with torch.no_grad():
            constant = a * a
        return (a * constant * w).sum()

    with torch.no_grad():
        outside = torch.func.grad(f)(x)
    return outside, torch.func.grad(f)(x)


def autograd_through_a_transform(x, w):
    inner = torch.func.grad(lambda a: (a.sin() * w).sum())(x * w)
    return torch.autograd.grad(inner.square().sum(), w)


def trees_and_aux(x, w):
    def f(tree, b, unused, *, scale):
        return (tree["a"] * b).sum() * scale, {"aux": tree["a"] + 1}

    return torch.func.grad_and_value(f, (0, 1, -1), True)({"a": x}, x, x, scale=2)


def pulling_back_twice(x, w):
    result, pull = torch.func.vjp(lambda a, b: (a * b, [a.sum(0).exp()]), x, x + 1)
    return result, pull((x, [x[0]])), pull((w, [x[1]]))


def jacobians(x, w):
    jacrev, hessian = torch.func.jacrev, torch.func.hessian
    return (
        jacrev(lambda a, b: (a @ b, b.sin(), x), (0, 1))(x, x[0]),
        jacrev(lambda a: (a * w, a), has_aux=True)(x),
        jacrev(jacrev(torch.sin))(x[0, 0]),
        hessian(lambda a, b: (a.sin() @ b).square().sum(), (0, 1))(x, x[1]),
        hessian(torch.sum)(x),
    )


def maps(x, w):
    vmap = torch.vmap
    return (
        vmap(torch.dot, (1, None))(x, x[:, 0]),
        vmap(vmap(torch.mul, (None, 0)), (0, None), out_dims=-1)(x, w),
        vmap(lambda tree: {"a": tree[0].sum() * tree[1], "b": x}, ((0, None),))((x, 2)),
        vmap(lambda a: (a, x), out_dims=(1, None))(x),
        vmap(torch.func.jacrev(torch.sin))(x),
        torch.func.grad(lambda a: vmap(torch.outer)(a, a).sum())(x),
    )


def gradients_by_sample_and_ensembles(x, w):
    models = [torch.nn.Linear(3, 2) for _ in range(2)]

    def loss(parameters, sample):
        return torch.func.functional_call(models[0], parameters, sample).square().sum()

    parameters = {name: each.detach() for name, each in models[1].named_parameters()}
    stacked, _ = torch.func.stack_module_state(models)
    by_sample = torch.vmap(torch.func.grad(loss), (None, 0))(parameters, x)
    return by_sample, torch.vmap(loss, (0, None))(stacked, x)


@pytest.mark.parametrize(
    "program",
    [
        closure_in_a_nested_call,
        no_grad_inside_and_outside,
        autograd_through_a_transform,
        trees_and_aux,
        pulling_back_twice,
        jacobians,
        maps,
        gradients_by_sample_and_ensembles,
    ],
)
def test_transforms(program):
    w = seeded(2, 3, seed=1, requires_grad=True)
    assert_same(lambda *args: laid_out(program(*args)), seeded(2, 3), w)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda x: torch.vmap(torch.rand_like)(x),
        lambda x: torch.vmap(torch.add)(x, x.T),
        lambda x: torch.vmap(torch.sin, 2)(x),
        lambda x: torch.vmap(torch.sin, out_dims=None)(x),
        lambda x: torch.vmap(lambda a: 1)(x),
        lambda x: torch.func.grad(torch.sin)(x),
        lambda x: torch.func.grad(torch.sum)(x.long()),
        lambda x: torch.func.grad(torch.sum, 1)(x),
        lambda x: torch.func.grad(torch.sum, has_aux=True)(x),
    ],
)
def test_misuse(misuse):
    assert_same_error(misuse, seeded(2, 3))

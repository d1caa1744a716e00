"""Runs a library's shaders on the simulated GPU."""

import warnings

import torch
from torch.utils import _pytree as pytree

import torchferry
from tests.support.oracle import assert_matches
from torchferry import emulate
from torchferry.emulate.metal import Device, Simulation
from torchferry.targets import TARGETS, host

ON_BACKEND = 2


def compiled(model, args, dynamic_shapes=None, **options):
    with warnings.catch_warnings(category=torchferry.FallbackWarning, action="ignore"):
        return torchferry.compile(
            model, args, None, "x", dynamic_shapes, backend="metal", **options
        )


def kernels_of(lib):
    """The CPU's names for the steps, which list the stages of a product's epilogue."""
    return [step.kernel for step in lib._artifact.facts["forward"].steps]


def on_gpu(lib, calls, declined=frozenset(), **device):
    """Each call's flat outputs. Every step must run there, but for checks and `declined`."""
    target = TARGETS[f"ios-sim-{host().arch}"]
    result = emulate.runner(target).run(
        lib.build(target),
        lib.name,
        [emulate.Call("forward", [x.numpy() for x in args]) for args in calls],
        stand_in=Simulation(Device(**device)),
    )
    assert (result.backend, result.notice) == ("metal", None)
    steps = lib._artifact.facts["forward"].steps
    reasons = {step.declined for step in steps if step.kernel != "check"} - {""}
    assert reasons == set(declined), lib.explain()
    for runners in result.runners_after:
        assert [code == ON_BACKEND for code in runners["forward"]] == [
            not step.declined for step in steps
        ]
    return [[torch.from_numpy(array.copy()) for array in own] for own in result.outputs]


def assert_gpu_matches(lib, oracle, calls, **options):
    """`oracle` is the model, or the library itself for its CPU kernels."""
    for args, leaves in zip(calls, on_gpu(lib, calls, **options), strict=True):
        with torch.no_grad():
            expected = oracle(*args)
        got = pytree.tree_unflatten(leaves, pytree.tree_structure(expected))
        assert_matches(got, expected, f"for {[tuple(x.shape) for x in args]}: ")


def spoiled(x):
    """A NaN, and an infinity of each sign, in the first three places of the first axis."""
    x = x.clone()
    for part, number in zip(x, (torch.nan, torch.inf, -torch.inf), strict=False):
        part[tuple(size // 2 for size in part.shape)] = number
    return x

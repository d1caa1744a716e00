"""Runs plain functions on our eager torch, which lives in one other process for the whole run.

A function travels as code, with the globals that it names: `torch` becomes ours, and tensors,
dtypes and torch's functions may be arguments. It returns tensors, numbers, strings, arrays and
containers of them, or raises. Define classes inside it. Both torches start from seed 0. Inputs
made with `seeded` depend on neither's generator.
"""

import atexit
import functools
from pathlib import Path

import numpy as np
import torch

from conformance.eager import caches, observing, transport
from conformance.eager.comparing import TOLERANCES, difference
from conformance.eager.facts import Raised, TensorFacts
from conformance.eager.worker import Worker


@functools.cache
def site() -> Path:
    """The folder to put on PYTHONPATH. Do not write there."""
    return caches.installed()


@functools.cache
def _worker() -> Worker:
    worker = Worker(site())
    atexit.register(worker.close)
    return worker


def _on_ours(pickled: bytes):
    return _worker().call("conformance.eager.observing:run_function", pickled)


def _plain(item):
    if isinstance(item, TensorFacts):
        return item.values
    if isinstance(item, dict):
        return {key: _plain(part) for key, part in item.items()}
    return type(item)(map(_plain, item)) if isinstance(item, list | tuple) else item


def seeded(*shape, seed=0, dtype="float32", requires_grad=False):
    """Normal values, the same on both torches."""
    values = np.random.default_rng([seed, *shape]).standard_normal(shape)
    tensor = torch.from_numpy(np.asarray(values, dtype))
    return tensor.requires_grad_() if requires_grad else tensor


def on_ours(function, *args, **kwargs):
    """What it returns on our torch, with tensors as arrays. It may hold assertions."""
    result = _on_ours(transport.dumps((function, args, kwargs)))
    assert not isinstance(result, Raised), result.trace
    return _plain(result)


def raised_on_ours(function, *args, **kwargs) -> Raised:
    result = _on_ours(transport.dumps((function, args, kwargs)))
    assert isinstance(result, Raised), "nothing was raised"
    return result


def _compare(function, args, kwargs, must_raise, rtol=0.0, atol=0.0):
    pickled = transport.dumps((function, args, kwargs))
    expected, ours = observing.run_function(pickled), _on_ours(pickled)
    assert isinstance(expected, Raised) == must_raise, (
        f"on PyTorch: {getattr(expected, 'trace', 'nothing was raised')}"
    )
    found = difference(ours, expected, more=dict.fromkeys(TOLERANCES, (rtol, atol)))
    assert found is None, f"{found}\n{getattr(ours, 'trace', '')}"
    return ours


def assert_same(function, *args, rtol=0.0, atol=0.0, **kwargs):
    """Values, dtypes, shapes, contiguity, `requires_grad` and structure agree with PyTorch's.

    The tolerances are those of `torch.testing.assert_close`, unless larger ones are given.
    """
    return _plain(_compare(function, args, kwargs, False, rtol, atol))


def assert_same_error(function, *args, **kwargs) -> Raised:
    """Both raise, and ours raises PyTorch's type."""
    return _compare(function, args, kwargs, True)


@functools.cache
def recorded_calls():
    # Our torch imports this module too, and cannot import the compiler.
    from torchferry.eager import verification

    return verification.record(site())

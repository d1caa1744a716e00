"""Runs the Apple libraries that ship against the simulated device, which fails a run that leaks."""

import numpy as np
import pytest
import torch

from tests.support.oracle import assert_matches
from torchferry import emulate
from torchferry.emulate.metal import Device, Simulation
from torchferry.targets import TARGETS

COPYING, WRAPPING = "ios-sim-x86_64", "macos-x86_64"
"""Both run at this processor's speed. A build for the iOS simulator never wraps memory."""
BOTH = pytest.mark.parametrize("target", [COPYING, WRAPPING])
QUIET_ABOUT_THIS_MACHINE = pytest.mark.filterwarnings("ignore:metal is not on")
ON_CPU, ON_GPU = 1, 2


def call(*inputs, method="forward", **how):
    return emulate.Call(method, [np.asarray(x) for x in inputs], **how)


def run(lib, calls, target=COPYING, **device):
    runner = emulate.runner(TARGETS[target])
    library = lib.build(target)
    return runner.run(
        library, lib.name, calls, lib.weights_file, stand_in=Simulation(Device(**device))
    )


def run_with_weights(lib, calls, target, weights, **where):
    runner = emulate.runner(TARGETS[target])
    return runner.run(lib.build(target), lib.name, calls, weights, stand_in=Simulation(), **where)


def assert_like_eager(result, model, calls):
    for outputs, one in zip(result.outputs, calls, strict=True):
        with torch.no_grad():
            expected = getattr(model, one.method)(*map(torch.from_numpy, one.inputs))
        expected = list(expected) if isinstance(expected, tuple) else [expected]
        assert_matches([torch.from_numpy(array) for array in outputs], expected)


def kinds_on_cpu(lib, result, method="forward"):
    """Of the steps that the method's last call left to the CPU."""
    steps = lib._artifact.facts[method].steps
    ran = zip(steps, result.runners[method], strict=True)
    return {step.kernel for step, runner in ran if runner == ON_CPU}


def assert_on_metal(result):
    assert (result.backend, result.notice) == ("metal", None), result.notice
    assert ON_GPU in result.runners["forward"]


def assert_fell_back(result, reason):
    assert result.backend == "cpu"
    assert reason in result.notice, result.notice
    assert set(result.runners["forward"]) == {ON_CPU}


def with_each_shader_wrong(lib, calls=()):
    (source,) = run(lib, []).usage.sources
    results = [
        run(lib, calls, corrupts=wrong) for wrong in range(source.count("kernel void kernel"))
    ]
    assert len(results) > 5
    for result in results:
        assert result.backend == "cpu"
        assert "in the self-test the GPU got a wrong result" in result.notice, result.notice
    return results


def self_test_buffers(lib, target=COPYING, **device):
    """How many command buffers come before the first call."""
    return run(lib, [], target, **device).usage.command_buffers

"""A fault in the shaders that really ship does not get past `verify`."""

import pytest
import torch

import torchferry
from torchferry.emulate import runner
from torchferry.emulate.metal import Device, ViolationError, simulation
from torchferry.errors import UsageError
from torchferry.targets import TARGETS

TARGET = "ios-sim-x86_64"
BARRIER = "threadgroup_barrier(mem_flags::mem_threadgroup)"


@pytest.fixture(scope="module")
def library():
    torch.manual_seed(0)
    with pytest.warns(torchferry.FallbackWarning):
        return torchferry.compile(torch.nn.Linear(70, 40), (torch.randn(33, 70),), backend="metal")


def test_the_shaders_pass_as_they_are(library):
    assert "simulated Metal device" in str(library.verify(TARGET))


@pytest.mark.parametrize("which", range(3))
def test_each_barrier_of_a_product_is_missed(which, library, monkeypatch):
    build = simulation.build_shaders

    def build_without_one(source, *rest):
        parts = source.split(BARRIER)
        assert len(parts) == 4
        build(BARRIER.join(parts[: which + 1]) + BARRIER.join(parts[which + 1 :]), *rest)

    monkeypatch.setattr(simulation, "build_shaders", build_without_one)
    with pytest.raises(ViolationError, match="race"):
        # The first barrier guards a flag that only so small a number raises.
        library.verify(TARGET, inputs=torch.randn(33, 70).index_fill(1, torch.tensor(5), 1e-25))


def test_a_device_that_would_go_unused_is_refused(library):
    with pytest.raises(UsageError, match="would not use the simulated device"):
        runner(TARGETS["linux-x86_64"]).run(library.build(), library.name, [], device=Device())


def test_only_a_simulated_run_is_expected_to_be_slow():
    apple, linux = runner(TARGETS[TARGET]), runner(TARGETS["linux-x86_64"])
    assert apple.estimate_seconds(1e10, "metal") > 10 * apple.estimate_seconds(1e10)
    assert linux.estimate_seconds(1e10, "metal") == linux.estimate_seconds(1e10)

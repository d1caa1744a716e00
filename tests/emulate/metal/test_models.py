"""A fault in the shaders that really ship does not get past `verify`."""

from unittest.mock import Mock

import pytest
import torch

import torchferry
from torchferry.emulate import Runner
from torchferry.emulate.metal import Device, ViolationError, simulation
from torchferry.errors import UsageError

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
    with pytest.raises(UsageError, match="here it is metal on linux-x86_64"):
        library.verify("linux-x86_64", device=Device())


def test_only_a_run_on_the_simulated_gpu_is_announced_as_slow(monkeypatch):
    """So large a product takes the simulator minutes, and the CPU kernels a moment."""
    said, x = [], torch.randn(2048, 2048)
    with pytest.warns(torchferry.FallbackWarning):
        lib = torchferry.compile(
            torch.nn.Linear(2048, 2048),
            (x[:2],),
            dynamic_shapes=({0: torch.export.Dim("rows", max=2048)},),
            backend="metal",
            progress=said.append,
        )

    def announcement(target, **how):
        with pytest.raises(InterruptedError):
            lib.verify(target, inputs=x, **how)
        return said[-1]

    monkeypatch.setattr(Runner, "run", Mock(side_effect=InterruptedError))
    assert "on a simulated GPU; this will take about" in announcement(TARGET)
    for quick in (announcement(TARGET, backend="cpu"), announcement("linux-x86_64")):
        assert quick.startswith("Running")
        assert "GPU" not in quick
        assert "will take" not in quick

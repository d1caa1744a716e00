"""One model on devices of every kind."""

import re

import pytest
import torch
from torch import nn

import torchferry
from tests.support.metal.runs import (
    BOTH,
    COPYING,
    QUIET_ABOUT_THIS_MACHINE,
    WRAPPING,
    assert_fell_back,
    assert_like_eager,
    assert_on_metal,
    call,
    kinds_on_cpu,
    run,
)
from tests.support.steps import steps_of

pytestmark = QUIET_ABOUT_THIS_MACHINE
WEIGHT_BYTES = 5 * 64 * 64 * 4


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(64, 64) for _ in range(5))

    def forward(self, x):
        earlier = []
        for layer in self.layers:
            x = layer(x).softmax(-1) * 64
            earlier.append(x)
        return sum(earlier)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return Layers().eval()


@pytest.fixture(scope="module")
def lib(model):
    rows = {0: torch.export.Dim("n", min=1, max=64)}
    return torchferry.compile(model, torch.randn(3, 64), dynamic_shapes=(rows,), backend="metal")


@pytest.fixture
def checked(model, lib):
    def run_checked(target=COPYING, **device):
        calls = [call(torch.randn(rows, 64)) for rows in (5, 1)]
        result = run(lib, calls, target, **device)
        assert_like_eager(result, model, calls)
        return result

    return run_checked


@pytest.mark.parametrize("target", [WRAPPING, "ios-arm64"])
def test_weights_are_wrapped_where_the_device_allows(checked, target):
    wrapping, copying = checked(target), checked(target, allows_no_copy=False)
    assert_on_metal(wrapping)
    assert_on_metal(copying)
    assert copying.usage.bytes_wrapped == 0
    assert wrapping.usage.bytes_wrapped > WEIGHT_BYTES
    assert copying.usage.bytes_allocated - wrapping.usage.bytes_allocated > WEIGHT_BYTES


def test_embedded_weights_are_copied_if_the_gpu_fails_on_their_pages(checked):
    wrapping, retried = checked(WRAPPING), checked(WRAPPING, fails_command_buffer=1)
    assert_on_metal(retried)
    assert retried.usage.bytes_allocated - wrapping.usage.bytes_allocated > WEIGHT_BYTES
    assert_fell_back(checked(WRAPPING, fails_command_buffer=(1, 2)), "did not complete")


@pytest.mark.parametrize("fault", ["empty", "blank", "stale"])
def test_memory_is_copied_if_the_gpu_does_not_share_it(checked, fault):
    sound, faulty = checked(WRAPPING), checked(WRAPPING, no_copy_fault=fault)
    assert_on_metal(faulty)
    assert faulty.usage.bytes_allocated - sound.usage.bytes_allocated > WEIGHT_BYTES


def test_nothing_is_wrapped_in_the_ios_simulator(checked):
    result = checked(COPYING)
    assert_on_metal(result)
    assert result.usage.bytes_wrapped == 0


@BOTH
@pytest.mark.parametrize("limit", [16384, 40000])
def test_weights_and_arena_are_cut_to_the_devices_limit(checked, target, limit):
    assert checked(target).usage.largest_buffer > 2 * limit
    result = checked(target, max_buffer_length=limit)
    assert_on_metal(result)
    assert result.usage.largest_buffer <= limit


def test_a_tensor_over_the_devices_limit_is_reported(checked):
    assert_fell_back(checked(max_buffer_length=16000), "16384 bytes in one piece")


def test_an_output_over_the_users_limit_is_left_to_the_cpu():
    def spread(x):
        return x.cumsum(0).sin()[:, None] * x, x.cos()

    lib = torchferry.compile(spread, torch.randn(300), backend="metal", max_buffer_bytes=1 << 17)
    result = run(lib, [call(torch.randn(300))])
    assert_on_metal(result)
    assert kinds_on_cpu(lib, result) == {"elementwise loop"}
    assert result.usage.largest_buffer <= 1 << 17
    assert "a tensor is over max_buffer_bytes" in {step.declined for step in steps_of(lib)}


@pytest.mark.parametrize(
    ("target", "device", "has_simd"),
    [
        (COPYING, {"family": 7}, True),
        (COPYING, {"family": 6}, False),
        (COPYING, {"family": 3, "ios": 14}, False),
        (WRAPPING, {"family": 0, "has_default_device": False}, True),
    ],
)
def test_simd_groups_are_used_only_on_families_that_have_them(checked, target, device, has_simd):
    result = checked(target, **device)
    assert_on_metal(result)
    (source,) = result.usage.sources
    assert re.findall(r"#define TF_SIMD (\d)", source) == [str(int(has_simd))]


@pytest.mark.parametrize(
    ("target", "device", "reason"),
    [
        (COPYING, {"is_present": False}, "no Metal device"),
        (WRAPPING, {"is_present": False}, "no Metal device"),
        (COPYING, {"ios": 12}, "need iOS 14"),
        (COPYING, {"max_threads": 16}, "this GPU allows it 16"),
        (COPYING, {"fails_command_buffer": 1}, "did not complete a command buffer"),
        (COPYING, {"refuses": "newCommandQueue"}, "refused a command queue"),
        (COPYING, {"refuses": "newLibraryWithSource:options:error:"}, "did not compile"),
        (COPYING, {"refuses": "newComputePipelineStateWithFunction:error:"}, "did not compile"),
        (COPYING, {"refuses": "newBufferWithLength:options:"}, "refused a buffer"),
        (COPYING, {"refuses": "commandBuffer"}, "refused a command buffer"),
        (COPYING, {"refuses": "computeCommandEncoder"}, "refused a command buffer"),
    ],
)
def test_what_a_device_lacks_is_reported_and_the_cpu_answers(checked, target, device, reason):
    assert_fell_back(checked(target, **device), reason)


def test_other_systems_say_that_they_have_no_metal(lib):
    with pytest.raises(torchferry.BackendError, match="only iOS and macOS"):
        lib.session(backend="metal")

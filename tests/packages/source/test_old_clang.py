"""Before version 16, clang hides Arm's optional intrinsics, as in the Xcode that CRAN has used."""

import shlex

import pytest
import torch
from torch import nn

import torchferry
from tests.support.needs import tool
from tests.support.source import Call, run_calls

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def packaged(tmp_path_factory):
    torch.manual_seed(0)
    x = torch.randn(7, 96)
    lib = torchferry.compile(nn.Linear(96, 40), (x,), name="narrow", quantize="int8")
    return lib, lib.package("source", out=tmp_path_factory.mktemp("dist"))[:1], x.flip(0)


def test_an_int8_package_builds_for_arm_and_keeps_its_fast_kernels(packaged, tmp_path):
    lib, folders, x = packaged
    tool("aarch64-linux-gnu-gcc")  # clang links with its libraries
    qemu, compiler = tool("qemu-aarch64"), tmp_path / "arm-cc"
    compiler.write_text(
        f'#!/bin/sh\nexec {shlex.quote(tool("clang-14"))} --target=aarch64-linux-gnu "$@"\n'
    )
    compiler.chmod(0o755)
    settings = "-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_EXE_LINKER_FLAGS=-static"
    for cpu, isa in (("max", "i8mm"), ("cortex-a76", "dotprod"), ("cortex-a53", "neon")):
        (result,) = run_calls(
            [Call(lib, "forward", (x,))],
            folders,
            tmp_path,
            *settings,
            compiler=str(compiler),
            emulator=[qemu, "-cpu", cpu],
        )
        assert result.isa == isa
        torch.testing.assert_close(torch.tensor(result.outputs[0]), lib(x), rtol=0, atol=1e-6)

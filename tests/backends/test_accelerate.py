"""The accelerate back end: the shipped Mach-O in our loader, with OpenBLAS for Accelerate."""

import pytest
import torch
from torch import nn

import torchferry
from tests.support import needs
from tests.support.layers import compiled, inputs, spoilt, steps_on_backend
from tests.support.needs import runner_or_skip, tool
from tests.support.oracle import assert_matches
from tests.support.source import run
from torchferry.backends.accelerate import stand_in
from torchferry.emulate import Call
from torchferry.formats import read_library
from torchferry.targets import TARGETS

SIMULATOR = "ios-sim-x86_64"
ALL_BUT_DEPTHWISE = 14


@pytest.fixture(autouse=True)
def openblas(monkeypatch):
    monkeypatch.setenv(stand_in.ROOT_VARIABLE, str(needs.fetched("arm64/.ready").parent))
    needs.openblas("x86_64")


@pytest.fixture(scope="module")
def layers():
    with pytest.warns(torchferry.FallbackWarning, match="accelerate is not on"):
        return compiled("accelerate")


def checked_run(model, lib, target, calls, **options):
    runner = runner_or_skip(TARGETS[target])
    flat = [Call("forward", [tensor.numpy() for tensor in call]) for call in calls]
    result = runner.run(lib.build(target), lib.name, flat, stand_in=stand_in.OpenBlas(), **options)
    for call, outputs in zip(calls, result.outputs, strict=True):
        expected = torch.utils._pytree.tree_leaves(model(*call))
        assert_matches([torch.tensor(output) for output in outputs], expected)
    return result, [steps_on_backend(after["forward"]) for after in result.runners_after]


@pytest.mark.parametrize("threads", [1, 3])
def test_every_kind_of_layer_matches_eager_as_sizes_change(layers, threads):
    largest = (3, 24, 23, 80)
    calls = [inputs(*largest), spoilt(inputs(*largest)), inputs(), inputs(1, 8, 8, 31)]
    result, on_backend = checked_run(*layers, SIMULATOR, calls, threads=threads)
    assert (result.backend, result.notice) == ("accelerate", None)
    assert on_backend[0] == on_backend[1] == ALL_BUT_DEPTHWISE > on_backend[2] > on_backend[3] > 0


def test_the_same_library_runs_without_it(layers):
    result, on_backend = checked_run(*layers, SIMULATOR, [inputs()], backend="cpu")
    assert (result.backend, result.notice, on_backend) == ("cpu", None, [0])


def test_a_wrong_sgemm_is_reported_and_not_used(layers, tmp_path, monkeypatch):
    (tmp_path / "idle.c").write_text("void cblas_sgemm(void) {}\n")
    run(tool("gcc"), "-shared", "-fPIC", tmp_path / "idle.c", "-o", tmp_path / "idle.so")
    monkeypatch.setattr(stand_in, "blas_for", lambda arch: [tmp_path / "idle.so"])
    result, on_backend = checked_run(*layers, SIMULATOR, [inputs()])
    assert (result.backend, on_backend) == ("cpu", [0])
    assert "wrong answer in the self-test" in result.notice


def test_a_missing_openblas_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(stand_in, "_first", lambda folders, pattern: None)
    with pytest.raises(
        torchferry.EmulatorError, match="apt-get install libopenblas0-pthread:arm64"
    ):
        stand_in.blas_for("arm64")


@pytest.mark.filterwarnings("ignore::torchferry.FallbackWarning")
def test_an_iphone_build_calls_the_classic_sgemm_of_the_system():
    model = nn.Sequential(
        nn.Conv2d(16, 40, 3, padding=1), nn.ReLU(), nn.Flatten(2), nn.Linear(90, 99)
    )
    model.requires_grad_(False)
    lib = torchferry.compile(model, (torch.randn(1, 16, 9, 10),), backend="accelerate")
    _, on_backend = checked_run(model, lib, "ios-arm64", [[torch.randn(1, 16, 9, 10)]])
    assert on_backend == [2]
    facts = read_library(lib.build("ios-arm64"))
    assert [name for name in facts.imports if "gemm" in name] == ["cblas_sgemm"]
    assert lib.build("ios-arm64").stat().st_size < 1 << 20

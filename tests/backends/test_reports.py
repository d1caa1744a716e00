"""Reports claim no more than ran, and give the true reason for a step that stayed on the CPU."""

import pytest
import torch
from torch import nn
from torch.export import Dim

import torchferry
from tests.support import needs
from tests.support.oracle import assert_matches
from torchferry import FallbackWarning, UsageError
from torchferry.artifact.artifact import Artifact
from torchferry.targets import TARGETS

SIMULATOR = "ios-sim-x86_64"


def linear(backend, width=96, most_rows=64):
    rows = ({0: Dim("rows", min=0, max=most_rows)},)
    example = (torch.randn(2, width),)
    return torchferry.compile(
        nn.Linear(width, width), example, dynamic_shapes=rows, backend=backend
    )


@pytest.fixture(scope="module")
def xnnpack():
    needs.xnnpack()
    return linear("xnnpack")


def test_a_back_end_that_these_inputs_gave_no_work_is_not_called_checked(xnnpack):
    with pytest.warns(FallbackWarning, match="accelerate is not on"):
        accelerate = linear("accelerate")
    for lib, target, too_few in (xnnpack, "host", 0), (accelerate, SIMULATOR, 31):
        with pytest.warns(FallbackWarning, match="only the CPU kernels were checked"):
            idle = lib.verify(target, inputs=torch.randn(too_few, 96))
        assert not idle.is_backend_checked
        assert f"CPU kernels, not {lib.backend})" in str(idle)
        assert "simulated" not in str(idle)
        assert lib.verify(target, inputs=torch.randn(32, 96)).is_backend_checked


def test_float64_is_given_as_the_reason():
    needs.xnnpack()
    example = (torch.randn(2, 8, dtype=torch.float64),)
    with pytest.warns(FallbackWarning, match=r"takes no step of this model \(it is in float64\)"):
        lib = torchferry.compile(nn.Linear(8, 8).double(), example, backend="xnnpack")
    assert not lib.verify().is_backend_checked


class Learner(nn.Module):
    """Its state lies as the kernels want their weights, so they read it with no copy."""

    def __init__(self):
        super().__init__()
        self.register_buffer("matrix", torch.randn(8, 16))
        self.fixed = nn.Conv2d(4, 8, 2)

    def forward(self, image, change):
        result = self.fixed(image).flatten(2).mT @ self.matrix
        self.matrix.add_(change)
        return result


def test_xnnpack_keeps_no_copy_of_weights_that_change_and_says_what_it_leaves():
    needs.xnnpack()

    def inputs():
        return torch.randn(1, 4, 5, 5), torch.randn(8, 16)

    model = Learner().requires_grad_(False)
    lib = torchferry.compile(model, inputs(), backend="xnnpack")
    for call in inputs(), inputs(), inputs():
        assert_matches(lib(*call), model(*call))
    reasons = {step.reason for step in lib.verify().steps if "convolution" in step.operators}
    assert reasons == {"", "it is a copy or a loop, not the layer's float32 matmul"}


@pytest.mark.filterwarnings("ignore:accelerate is not on")
def test_a_language_models_check_gives_accelerate_work():
    lib = torchferry.compile_llm("sample:phi", context=41, backend="accelerate")
    assert lib.verify(SIMULATOR).is_backend_checked


@pytest.mark.filterwarnings("ignore:metal is not on")
def test_a_long_run_on_the_simulated_gpu_is_announced_by_the_size_of_its_inputs(monkeypatch):
    needs.runner_or_skip(TARGETS["ios-arm64"])
    lib = linear("metal", 1024, 8192)

    def refuse(*_):
        raise InterruptedError

    monkeypatch.setattr(Artifact, "run", refuse)
    announced = pytest.warns(UserWarning, match=r"simulated GPU; this will take about \d+ minutes")
    with announced, pytest.raises(InterruptedError):
        lib.verify("ios-arm64", inputs=torch.randn(1024, 1024))


def test_mistakes_are_named(xnnpack):
    for beside in xnnpack, ["cpu"], [linear("cpu", 8)]:
        with pytest.raises(UsageError, match="beside must be a list of libraries"):
            xnnpack.benchmark(seconds=0, beside=beside)
    with pytest.raises(UsageError, match="must be a path"):
        xnnpack.verify(backend_library="libXNNPACK.so\0.1")
    with pytest.raises(AttributeError, match=r"lib\.session\(\)"):
        xnnpack.use_backend("cpu")
    with pytest.raises(torchferry.BackendError, match=r"from /.*absent\.so"):
        xnnpack.session().use_backend("xnnpack", "~/absent.so")

"""TorchScript files of each kind, and what becomes of bad ones."""

import io
import json
import re
import signal
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn

import torchferry
from tests.support.oracle import assert_matches, assert_runs_like
from torchferry.importers.load import load
from torchferry.importers.torchscript import archive, process, unflatten

MOBILE = Path(__file__).parent / "mobile"
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*(torch.jit|Lite Interpreter)")]


@pytest.mark.parametrize("name", ["scripted.ptl", "traced.pt", "flatbuffer.ptl"])
def test_files_optimized_for_mobile_give_what_xnnpack_gave(name):
    recorded = json.loads((MOBILE / "expected.json").read_text())
    x, outputs = torch.tensor(recorded["input"]), tuple(map(torch.tensor, recorded["outputs"]))
    sizes = ({0: torch.export.Dim("n", min=1, max=4)},)
    lib = torchferry.compile(MOBILE / name, (torch.randn(3, *x.shape[1:]),), dynamic_shapes=sizes)
    assert_matches(lib(x), outputs)


class Assorted(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)
        self.register_buffer("view", torch.randn(4, 3).t()[:, 1:])
        self.register_buffer("total", torch.ones(3))
        self.gains, self.flags, self.table = [0.5, 2.0], [False, True], {"big": (2**40, "text")}

    def forward(self, x):
        self.total.add_(x)
        print(self.table["big"][1])
        y = self.linear(self.total) @ self.view * self.gains[int(self.flags[1])]
        return y + self.table["big"][0] % 7


@pytest.mark.newest_torch
def test_a_flatbuffer_keeps_attributes_views_and_state(tmp_path):
    script = torch.jit.script(Assorted().eval())
    script._save_for_lite_interpreter(str(tmp_path / "m.zip"), _use_flatbuffer=True)
    lib = torchferry.compile(tmp_path / "m.zip", (torch.randn(3),))
    for x in torch.randn(3, 3):
        assert_matches(lib(x), script(x))


def test_a_half_precision_file_is_checked_in_float32(tmp_path):
    model, x = (
        nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 4)).half(),
        torch.randn(2, 64).half(),
    )
    torch.jit.trace(model.eval(), x)._save_for_lite_interpreter(str(tmp_path / "m.ptl"))
    with pytest.warns(UserWarning, match="half precision"):
        lib = torchferry.compile(tmp_path / "m.ptl")
    torch.testing.assert_close(lib(-x), model.float()(-x.float()).half())


class AsRSavesIt(nn.Module):
    """R's jit_trace traces each mode, and jit_save calls LibTorch's own Module::save."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 2)

    @torch.jit.export
    def trainforward(self, x):
        return torch.dropout(self.linear(x), 0.5, True)

    @torch.jit.export
    def evalforward(self, x):
        return self.linear(x)


class WithForward(AsRSavesIt):
    def forward(self, x):
        return self.trainforward(x) if self.training else self.evalforward(x)


def test_a_module_laid_out_as_by_r_compiles_its_eval_mode(tmp_path):
    chooses, leaves_it_to_r = torch.jit.script(WithForward()), torch.jit.script(AsRSavesIt())
    chooses.save(tmp_path / "m.pt")
    with pytest.warns(UserWarning, match="saved in training mode"):
        lib = torchferry.compile(tmp_path / "m.pt", (torch.randn(4, 3),))
    assert_runs_like(lib, chooses.evalforward, torch.randn(4, 3))
    lib = torchferry.compile(leaves_it_to_r, (torch.randn(4, 3),))
    assert_runs_like(lib, leaves_it_to_r.evalforward, torch.randn(4, 3))


def with_body(body):
    """A saved function, which R and Python both wrap in a module, with this code."""
    out, saved = io.BytesIO(), torch.jit.trace(lambda x: x.relu(), torch.ones(2)).save_to_buffer()
    with zipfile.ZipFile(io.BytesIO(saved)) as old, zipfile.ZipFile(out, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"return torch.relu(x)", body.encode()))
    return out.getvalue()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return ops.quantized.linear_dynamic(x, self.packed, True)", "is quantized"),
        ("return torch.quantize_per_tensor(x, 0.1, 0, 13)", "is quantized"),
        ("return ops.metal_prepack.conv2d_run(x, CONSTANTS.c0)", "optimized for Metal"),
        ("return ops.vulkan_prepack.run_conv2d_context(x, CONSTANTS.c0)", "optimized for Vulkan"),
        ('torch.save(x, "out")\n    return x', "reads or writes files.*--trust"),
    ],
)
def test_other_back_ends_are_refused_by_name(body, message):
    with pytest.raises(torchferry.Error, match=message):
        archive.load(with_body(body), "m.pt", is_flat=False, trust=False)


def test_a_file_traced_on_a_gpu_runs_on_the_cpu():
    body = 'return x + torch.ones([2], device=torch.device("cuda:0"))'
    script, _ = archive.load(with_body(body), "m.pt", is_flat=False, trust=False)
    assert script(torch.ones(2)).tolist() == [2, 2]


def test_an_unknown_operator_is_named_in_one_line(tmp_path):
    (tmp_path / "m.pt").write_bytes(with_body("return ops.mine.special(x)"))
    with pytest.raises(torchferry.UsageError, match=r"cannot be loaded.*mine::special") as caught:
        load(tmp_path / "m.pt")
    assert "\n" not in str(caught.value)


def test_a_flatbuffer_cut_anywhere_is_called_truncated():
    data = (MOBILE / "flatbuffer.ptl").read_bytes()
    for size in range(8, len(data) - 64, 97):
        with pytest.raises(ValueError, match="truncated"):
            list(unflatten.entries(data[:size]))


@pytest.fixture
def endless(tmp_path):
    body = "while bool(torch.sum(x) > 0):\n      x = torch.relu(x)\n    return x"
    (tmp_path / "m.pt").write_bytes(with_body(body))
    remote = process.Remote(tmp_path / "m.pt", is_flat=False, trust=False)
    assert remote.call("forward", (-torch.ones(1),), {}, False)[0].tolist() == [-1]
    return remote


def test_a_hang_becomes_an_error(endless):
    endless._seconds = 0.2
    with pytest.raises(torchferry.UsageError, match=r"still running .*m\.pt.*loop forever"):
        endless.call("forward", (torch.ones(1),), {}, False)
    assert endless._child.poll() is not None


def test_a_crash_becomes_an_error(endless):
    endless._child.send_signal(signal.SIGSEGV)
    crash = re.escape(f"crashed ({signal.strsignal(signal.SIGSEGV)}) while running")
    for _ in range(2):
        with pytest.raises(torchferry.UsageError, match=crash):
            endless.call("forward", (torch.ones(1),), {}, False)


def test_a_file_optimized_for_mobile_can_be_part_of_a_model():
    recorded = json.loads((MOBILE / "expected.json").read_text())
    x, outputs = torch.tensor(recorded["input"]), tuple(map(torch.tensor, recorded["outputs"]))
    model = nn.Sequential(nn.Flatten(0, 1), torchferry.load_torchscript(MOBILE / "scripted.ptl"))
    lib = torchferry.compile(model.eval(), (torch.randn(1, *x.shape),))
    assert_matches(lib(x[None]), outputs)
    with pytest.raises(torchferry.UsageError, match="not TorchScript"):
        torchferry.load_torchscript(MOBILE / "expected.json")

"""TorchScript files against the releases of LibTorch for mobile."""

import io
import json
import pickle
import random
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from torch import nn

from conformance import libtorch as derivation
from torchferry.cli.app import run_command
from torchferry.doctor import Options, audit
from torchferry.errors import UsageError
from torchferry.formats import torchscript
from torchferry.formats.model_files import Kind

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
MOBILE = Path(__file__).parents[1] / "importers" / "mobile"
SDPA = "aten::scaled_dot_product_attention"


class Attention(nn.Module):
    def forward(self, x):
        return nn.functional.scaled_dot_product_attention(x, x, x)


class ScaledAttention(nn.Module):
    def forward(self, x):
        return nn.functional.scaled_dot_product_attention(x, x, x, scale=0.5)


class Ordinary(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2), nn.GELU("tanh"))

    def forward(self, x, counts: dict[str, int]):
        values: list[float] = self.layers(x).flatten().tolist()
        for key, count in counts.items():
            values.append(float(count + len(key.split(","))))
        print('torch.absent(" ops.absent.too(', ("operators", (("aten::absent", "", 1),)))
        return torch.tensor(sorted(values), device=torch.device("cpu"))[1:], str(x.shape)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for kind in (Attention, ScaledAttention, Ordinary):
        model, stem = torch.jit.script(kind().eval()), folder / kind.__name__
        model.save(f"{stem}.pt")
        model._save_for_lite_interpreter(f"{stem}.ptl")
        model._save_for_lite_interpreter(f"{stem}.flat", _use_flatbuffer=True)
    return folder


def problems(path, release):
    found = audit([path], Options(libtorch=release)).findings
    return [each for each in found if each.severity != "note"]


def rules(path, release):
    return [(each.rule, each.severity) for each in problems(path, release)]


def zipped(path, entries):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return path


def handmade(folder, code="", version="3", bytecode=None):
    entries = {"m/data.pkl": "", "m/constants.pkl": "", "m/version": version, "m/code/m.py": code}
    return zipped(folder / "m.pt", entries | ({"m/bytecode.pkl": bytecode} if bytecode else {}))


@pytest.mark.parametrize("suffix", ["pt", "ptl", "flat"])
def test_attention_came_in_2_0_and_its_scale_in_2_1(saved, suffix):
    (lacking,) = problems(saved / f"Attention.{suffix}", "1.13")
    assert (lacking.rule, lacking.severity) == ("libtorch-operator", "error")
    assert SDPA in lacking.message
    assert "(2.0, 2.1)" in lacking.fix and "torchferry build" in lacking.fix
    assert rules(saved / f"Attention.{suffix}", "2.0") == []
    assert rules(saved / f"ScaledAttention.{suffix}", "2.0") == [("libtorch-arguments", "error")]
    assert rules(saved / f"ScaledAttention.{suffix}", "2.1") == []


@pytest.mark.parametrize("suffix", ["pt", "ptl", "flat"])
def test_built_ins_and_text_that_looks_like_a_call_raise_no_alarm(saved, suffix):
    for release in ("1.12", "1.13", "2.0", "2.1"):
        assert problems(saved / f"Ordinary.{suffix}", release) == []
    assert any("aten::gelu" in f.message for f in problems(saved / f"Ordinary.{suffix}", "1.11"))


def test_the_readers_agree_with_pytorch(saved):
    model = torch.jit.load(saved / "Ordinary.pt")
    expected = set(torch.jit.export_opnames(model))
    for name, kind in (("Ordinary.ptl", Kind.LITE), ("Ordinary.flat", Kind.FLATBUFFER)):
        operators = torchscript.read_script(saved / name, kind).bytecode.operators
        assert {f"{each.name}.{each.overload}".rstrip(".") for each in operators} == expected
    called = torchscript.read_script(saved / "Ordinary.pt", Kind.TORCHSCRIPT).operator_names
    assert called >= {name.partition(".")[0] for name in expected if name.startswith("aten::")} - {
        *(
            "aten::__getitem__",
            "aten::Float",
            "aten::str",
            "aten::sorted",
        )  # printed as Python's own syntax
    }


def test_versions_of_bytecode_and_format(tmp_path):
    too_new = [("libtorch-bytecode", "error")]
    assert rules(MOBILE / "scripted.ptl", "1.10") == too_new
    assert rules(MOBILE / "scripted.ptl", "1.11") == []
    assert rules(MOBILE / "flatbuffer.ptl", "1.11") == too_new
    unnumbered = (("f", (("instructions", ()), ("operators", (("aten::relu", ""),)))),)
    old = handmade(tmp_path, bytecode=pickle.dumps(unnumbered, 2))
    assert (rules(old, "1.11"), rules(old, "1.12")) == ([], too_new)
    assert rules(handmade(tmp_path, version="10\n"), "1.11") == [("libtorch-file-format", "error")]


@pytest.mark.parametrize(
    ("code", "release", "expected"),
    [
        ("torch.relu(torch.cat([a, b], (0)))", "1.9", None),
        ("torch.relu(a, b)", "2.1", ("libtorch-arguments", "error")),
        ("torch.linspace(0, 1)", "2.1", None),
        ("torch.tensordot(a, b)", "2.1", ("libtorch-arguments", "error")),
        ('ops.prim.RaiseException("a", "b")', "1.10", ("libtorch-arguments", "error")),
        ("ops.prim.is_nested(a)", "1.11", ("libtorch-operator", "error")),
        ("ops.prim.unheard_of(a)", "2.1", ("libtorch-operator", "warning")),
        ("ops.quantized.linear_dynamic(a, b, True)", "1.9", None),
        ("ops.torchvision.nms(a, b, 0.5)", "2.1", ("custom-operator", "warning")),
        ("__torch__.torch.nn.functional.f(a); self.torch.g(a)", "1.9", None),
        ("torch.relu(a", "2.1", ("damaged-file", "error")),
        pytest.param("(" * 20_000, "2.1", ("damaged-file", "error"), id="deep"),
        pytest.param(" " * (2**24 + 1), "2.1", ("over-limit", "error"), id="long"),
    ],
)
def test_calls_in_code(tmp_path, code, release, expected):
    assert rules(handmade(tmp_path, code), release) == [expected] * bool(expected)


def test_a_call_that_the_bytecode_leaves_out_stops_only_the_full_interpreter(tmp_path):
    model = handmade(tmp_path, "torch.rms_norm(a, [1])", bytecode=pickle.dumps((8,), 2))
    assert rules(model, "2.1") == [("libtorch-operator", "warning")]


def test_it_says_whether_xnnpack_is_used(saved):
    for path in (*MOBILE.glob("*.pt*"), *saved.glob("Attention.*")):
        (note,) = (f for f in audit([path], Options()).findings if f.rule == "xnnpack")
        assert ("was not optimised" in note.message) == (path.parent == saved)


def test_a_model_is_found_in_an_app_whatever_its_name_and_without_torch(saved, tmp_path):
    entries = {"assets/a.bin": (saved / "Attention.ptl").read_bytes(), "assets/b.pth": "site"}
    app = zipped(tmp_path / "app.zip", entries)
    assert problems(app, None) == []
    code = (
        "import sys; from torchferry.cli.app import run_command as run;"
        "sys.exit(run(sys.argv[1:]) + 10 * ('torch' in sys.modules))"
    )
    arguments = ["doctor", app, "--libtorch", "1.13.0.1", "--json"]
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True)
    assert done.returncode == 1
    errors = [f for f in json.loads(done.stdout)["findings"] if f["severity"] != "note"]
    assert [(f["rule"], f["file"]) for f in errors] == [("libtorch-operator", "assets/a.bin")]


def test_weights_alone_are_no_model(tmp_path):
    torch.save(nn.Linear(1, 1).state_dict(), tmp_path / "w.pt")
    (found,) = problems(tmp_path / "w.pt", "2.1")
    assert (found.rule, found.severity) == ("not-torchscript", "error")
    assert "state dict" in found.message


def test_a_pickle_is_never_run(tmp_path):
    class Maker:
        def __reduce__(self):
            return Path.mkdir, (tmp_path / "made",)

    table = (8, ("f", (("instructions", Maker()), ("operators", ((SDPA, "", 3),)))))
    model = handmade(tmp_path, bytecode=pickle.dumps(table, 2))
    assert rules(model, "1.13") == [("libtorch-operator", "error")]
    assert not (tmp_path / "made").exists()


def test_an_unknown_release_is_wrong_usage(capsys):
    assert run_command(["doctor", str(MOBILE), "--libtorch", "1.1"]) == 2
    assert "1.9, 1.10" in capsys.readouterr().err


def damaged(data, generator):
    changed = bytearray(data[: generator.choice([len(data), generator.randrange(9, len(data))])])
    for _ in range(generator.randrange(1, 6)):
        changed[generator.randrange(len(changed))] = generator.choice(b'\0\1\xff\x7f()th\x85"')
    return bytes(changed)


def test_damage_is_refused_by_the_readers_and_reported_by_the_doctor(tmp_path):
    generator, path = random.Random(0), tmp_path / "m.ptl"
    with zipfile.ZipFile(MOBILE / "scripted.ptl") as archive:
        code = next(name for name in archive.namelist() if name.endswith(".py"))
        samples = {
            torchscript.read_pickled: archive.read("archive/bytecode.pkl"),
            torchscript.read_flatbuffer: (MOBILE / "flatbuffer.ptl").read_bytes(),
            lambda data: list(torchscript.calls_in_code(data.decode("latin-1"))): archive.read(
                code
            ),
        }
    for read, data in samples.items():
        refused = 0
        for _ in range(200):
            try:
                read(damaged(data, generator))
            except ValueError:
                refused += 1
        assert 0 < refused < 200
    for sample in sorted(MOBILE.glob("*.pt*")):
        seen = set()
        for _ in range(40):
            path.write_bytes(damaged(sample.read_bytes(), generator))
            with suppress(UsageError):  # its first bytes no longer say that it is a model
                seen |= set(rules(path, "2.1"))
        assert ("damaged-file", "error") in seen


def test_the_derivation_reads_schemas_as_pytorch_does():
    for schema in torch._C._jit_get_all_schemas():
        required, *names = derivation.signature(str(schema))[1].split()
        further = [each.name for each in schema.arguments[int(required) :]]
        assert [name for name in names if name not in ("*", "...")] == further, schema
        assert all(
            each.has_default_value() or each.kwarg_only
            for each in schema.arguments[int(required) :]
        )


def test_the_derivation_joins_a_header_with_the_library_s_strings():
    files = {
        "torch/include/ATen/RegistrationDeclarations.h": (
            'T f(); // {"schema": "aten::f(Tensor a, *, str m=\\"a,b\\") -> Tensor", "x": "y"}'
        ),
        "torch/lib/libtorch_cpu.dylib": "\0aten::f(Tensor a) -> Tensor\0prim::g.t(t[] a) -> int\0",
    }
    with zipfile.ZipFile(zipped(io.BytesIO(), files)) as wheel:
        found = derivation.operators(wheel)
    rows = derivation.operator_rows({"1.9": found, "1.10": found, "2.1": {("f", "1 * m")}})
    assert list(rows) == ["f -1.10 1 * m\n", "f 2.1- 1 * m\n", "prim::g.t -1.10 1\n"]

"""`file.py:factory` sources, objects that pass through, and suggested names."""

import re
import sys

import pytest
import torch

from torchferry.errors import UsageError
from torchferry.importers.load import load
from torchferry.importers.source import suggest_name


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(text, name="net.py"):
        (tmp_path / name).write_text(f"import torch\n{text}\n")
        return f"{tmp_path / name}:make"

    return write


@pytest.mark.newest_torch
def test_a_factory_imports_its_siblings_and_gives_dynamic_shapes(write):
    write("WIDTH = 6", "sibling_with_a_width.py")
    source = load(
        write(
            "import dataclasses\n"
            "from sibling_with_a_width import WIDTH\n"
            "@dataclasses.dataclass\n"
            "class Settings:\n"
            "    width: 'int' = WIDTH\n"
            "def make():\n"
            "    n = torch.export.Dim('n', max=8)\n"
            "    return torch.nn.Linear(Settings().width, 2), [torch.ones(3, 6)], ({0: n},)\n"
            "if __name__ == '__main__':\n"
            "    raise SystemExit"
        )
    )
    assert source.name == "net"
    assert source.model(*source.args).shape == (3, 2)
    assert source.dynamic_shapes[0][0].max == 8


def test_a_lone_tensor_is_one_argument_and_the_file_shadows_no_module(write):
    before = sys.modules["json"]
    source = load(write("def make(): return torch.relu, torch.ones(2, 3)", "json.py"))
    assert [arg.shape for arg in source.args] == [(2, 3)]
    assert sys.modules["json"] is before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def make(:", "net.py:2: SyntaxError"),
        ("import no_such_package", "net.py:2: ModuleNotFoundError"),
        ("\nraise SystemExit(0)", "net.py:3: SystemExit"),
        ("def make():\n    torch.nn.Linear(2, 2)(torch.ones(3))", "net.py:3: RuntimeError"),
        ("def make(size): pass", "required positional argument: 'size'"),
        ("def build(): pass", "no function 'make'; it defines build"),
        ("make = torch.nn.ReLU()", "must be a function that returns"),
        ("def make(): return torch.nn.ReLU()", "must return (model, args)"),
        ("def make(): return torch.nn.ReLU, ()", "its model is the class ReLU"),
        ("def make(): return torch.relu, {}", "args as a tuple, not dict"),
    ],
)
def test_mistakes_in_the_file_are_named(text, message, write):
    with pytest.raises(UsageError, match=re.escape(message)):
        load(write(text))


def test_an_error_in_a_sibling_points_at_the_sibling(write):
    write("def broken():\n    return 1 / 0", "sibling_that_fails.py")
    with pytest.raises(UsageError, match=r"sibling_that_fails.py:3: ZeroDivisionError.*\n.*1 / 0"):
        load(write("from sibling_that_fails import broken\ndef make(): return broken()"))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("absent.py:make", "absent.py: no such file"),
        ("absent.py", "absent.py:factory"),
        ("absent.pt2", "no such file"),
        ("microsoft/resnet-50", "write hf:microsoft/resnet-50"),
        (".", "is a folder"),
        ("", "no such file"),
        (torch.nn.ReLU, "pass an instance"),
        ({}, "load_state_dict"),
    ],
)
def test_what_is_no_model_gets_advice(model, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        load(model)


def test_objects_pass_through():
    module, x = torch.nn.ReLU(), torch.randn(2)
    assert load(module).model is module
    assert load(torch.relu).args is None
    assert torch.equal(load(torch.export.export(module, (x,))).args[0], x)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("resnet-50", "resnet_50"),
        ("Modèle--v1.2_", "modele_v1_2"),
        ("3d", "model_3d"),
        ("class", "class_model"),
        ("json", "json_model"),
        ("模型", "model"),
    ],
)
def test_suggested_names_are_identifiers(text, name):
    assert suggest_name(text) == name

"""A new procedure is a typed method of sessions and wheels, with no edit to the binding."""

import importlib
import inspect
import sys

import pytest
import torch

import torchferry
from tests.support.made_up import compile_tally, tallies_library
from tests.support.wheels import interpreter, run, unpack


@pytest.fixture(scope="module")
def library():
    return tallies_library()


@pytest.fixture(scope="module")
def site(library, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tallies")
    return unpack(library.package("wheel", out=folder)[0], folder / "site")


@pytest.fixture(params=["session", "wheel"])
def caller(request, library, monkeypatch):
    """The model, and the base of its errors."""
    if request.param == "session":
        return library.session(), torchferry.InputError
    monkeypatch.syspath_prepend(request.getfixturevalue("site"))
    package = importlib.import_module("tallies")
    return package.load(), package.Error


def test_arguments_go_by_name_with_the_librarys_defaults(caller):
    model, _ = caller
    found = model.tally("né", [2, 4, 6])
    assert found[:3] == (6, "bytes", "né")
    assert found.scaled.tolist() == [1, 2, 3]
    found = model.tally(values=[2, 4, 6], word="", unit="words", others=["a", "b"], negate=True)
    assert (found.total, found.unit, found.scaled.tolist()) == (6, "words", [-1, -2, -3])
    assert model.tally("abc", [0, 0, 0], times=9).total == 27


def test_help_shows_the_signature(caller):
    method = caller[0].tally
    parameters = inspect.signature(method).parameters
    assert list(parameters) == ["word", "values", "times", "scale", "negate", "unit", "others"]
    assert [one.default for one in parameters.values()][2:] == [2, 0.5, False, "bytes", ()]
    assert inspect.getdoc(method).strip() == 'Counts """things""".\n\nword: Any text'


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"times": 10}, "times: expected 1 to 9, got 10"),
        ({"scale": -1}, "scale: expected a number from 0 to 10"),
        ({"unit": "lines"}, "unit: expected one of words, bytes, got 'lines'"),
        ({"others": [1]}, "others: expected text, got int"),
    ],
)
def test_a_bad_argument_is_named(caller, given, cause):
    model, error = caller
    with pytest.raises(error, match=cause):
        model.tally("a", [1, 2, 3], **given)


def test_the_description_holds_only_names_dtypes_and_shapes(library):
    (entry,) = library.signature["procedures"]
    assert list(entry) == ["name", "inputs", "outputs"]
    assert entry["inputs"][-2:] == [
        {"name": "others", "dtype": "uint8", "shape": ["bytes"]},
        {"name": "other_ends", "dtype": "int64", "shape": ["n"]},
    ]


def test_the_readme_lists_it(site):
    assert "- `tally(word, values)`: Counts" in (site / "tallies" / "README.md").read_text("utf-8")


def test_mypy_knows_the_types(site):
    right = 'total: int = tallies.load().tally("a", [1, 2, 3], unit="words").total'
    wrong = 'tallies.load().tally("a", [1, 2, 3], unit="lines")  # type: ignore[arg-type]'
    run(
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "-c",
        f"import tallies\n{right}\n{wrong}",
        cwd=site,
    )


def test_on_the_oldest_python(site):
    program = "import tallies; print(tallies.load().tally('ab', [1, 2, 3]).total)"
    assert run(interpreter("3.9"), "-c", program, cwd=site).strip() == "4"


def test_a_method_may_not_take_a_procedures_name():
    class Counter(torch.nn.Module):
        def tally(self, x):
            return x + 1

    with pytest.raises(torchferry.UsageError, match="cannot be called 'tally'"):
        compile_tally(Counter(), (torch.ones(2),), "clash", method="tally")

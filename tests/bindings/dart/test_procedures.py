"""A new procedure, of a kind with no hand-written part, is a typed member in Dart."""

from tests.support.flutter import PROGRAMS, dart, run_dart
from tests.support.made_up import tallies_library


def test_a_new_procedure_is_typed_and_has_the_librarys_defaults(tmp_path):
    (package,) = tallies_library().package("flutter", "host", tmp_path)
    printed = run_dart((PROGRAMS / "made_up.dart").read_text("utf-8"), [package], tmp_path / "app")
    assert printed.strip().splitlines() == [
        "6 Unit.bytes né [1.0, 2.0, 3.0]",
        "27 Unit.words  [-4.0, -8.0, -12.0]",
        "InputException: times: expected 1 to 9, got 10",
    ]
    assert "tally(String word, Tensor values, {int? times," in (package / "README.md").read_text()
    dart("pub", "get", "--offline", cwd=package)
    dart("format", "--output=none", "--set-exit-if-changed", ".", cwd=package)
    dart("analyze", "--fatal-infos", cwd=package)

"""C modules, and the layers that C includes obey."""

import re

import pytest

from tests.support import ROOT
from torchferry.runtime.modules import CModule, collect

SOURCE = ROOT / "src" / "torchferry"
INCLUDE = re.compile(r'^\s*#\s*include "([^"]+)"', re.MULTILINE)


def test_a_library_gets_what_its_modules_need_and_nothing_else():
    base, unused = CModule("base", generated={"a.h": "a"}), CModule("x", generated={"x.h": "x"})
    left, right = (CModule(name, generated={f"{name}.c": name}, needs=[base]) for name in "lr")
    assert collect(left, right) == {"a.h": "a", "l.c": "l", "r.c": "r"}
    assert collect(base.plus({"b.c": "b"}, [unused])) == {"a.h": "a", "b.c": "b", "x.h": "x"}


def test_two_different_files_of_one_name_are_an_error(tmp_path):
    (tmp_path / "a.c").write_text("one")
    written = CModule("first", [tmp_path / "a.c"])
    assert collect(written, CModule("same", generated={"a.c": "one"})) == {"a.c": "one"}
    with pytest.raises(ValueError, match=r"first and second both have a file named a\.c"):
        collect(written, CModule("second", generated={"a.c": "two"}))
    with pytest.raises(ValueError, match=r"a\.c"):
        collect(written.plus({"a.c": "two"}))

"""C modules, and the layers that C includes obey."""

import importlib
import re
import tomllib
from collections import defaultdict
from pathlib import Path

import pytest

from tests.support import ROOT
from torchferry.runtime.modules import CModule, collect, with_needs

SOURCE = ROOT / "src" / "torchferry"
OUTSIDE_LIBRARIES = {"bindings", "emulate", "packages"}
"""Their C is that of programs which call a library."""
INCLUDE = re.compile(r'^\s*#\s*include "([^"]+)"', re.MULTILINE)
TOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]
LAYERS = TOOLS["importlinter"]["contracts"][0]["layers"]
DEPTH = {name: depth for depth, row in enumerate(LAYERS) for name in row.split(" | ")}


def test_a_library_gets_what_its_modules_need_and_nothing_else():
    base, other = CModule("base", generated={"a.h": "a"}), CModule("x", generated={"x.h": "x"})
    left, right = (CModule(name, generated={f"{name}.c": name}, needs=[base]) for name in "lr")
    assert collect(left, right) == {"a.h": "a", "l.c": "l", "r.c": "r"}
    assert collect(base.plus({"b.c": "b"}, [other])) == {"a.h": "a", "b.c": "b", "x.h": "x"}


def test_two_different_files_of_one_name_are_an_error(tmp_path):
    (tmp_path / "a.c").write_text("one")
    written = CModule("first", [tmp_path / "a.c"])
    assert collect(written, CModule("same", generated={"a.c": "one"})) == {"a.c": "one"}
    with pytest.raises(ValueError, match=r"first and second both have a file named a\.c"):
        collect(written, CModule("second", generated={"a.c": "two"}))
    with pytest.raises(ValueError, match=r"a\.c"):
        collect(written.plus({"a.c": "two"}))


@pytest.fixture(scope="module")
def modules():
    """Each is a constant of some Python module."""
    found = []
    for path in sorted(SOURCE.rglob("*.py")):
        if "runtime.modules import" in path.read_text("utf-8"):
            parts = path.relative_to(SOURCE.parent).with_suffix("").parts
            python = importlib.import_module(".".join(parts).removesuffix(".__init__"))
            found += (one for one in vars(python).values() if isinstance(one, CModule))
    return with_needs(found)


def package_of(path: Path) -> str:
    return path.relative_to(SOURCE).parts[0]


def is_generated_for_each_library(name: str, module: CModule) -> bool:
    """Such a file is written nowhere, and named by the Python at or above the module's folder."""
    folders = {folder for path in module.written for folder in (path.parent, path.parent.parent)}
    python = (path for folder in folders - {SOURCE} for path in folder.glob("*.py"))
    is_named = any(f'"{name}"' in path.read_text("utf-8") for path in python)
    return is_named and not any(SOURCE.rglob(name))


def undeclared_includes(module: CModule) -> set[str]:
    included = {name for _, text in module.files() for name in INCLUDE.findall(text)}
    missing = included - collect(module).keys()
    return {name for name in missing if not is_generated_for_each_library(name, module)}


def higher_needs(module: CModule) -> set[str]:
    """The packages with C that it needs, and that its own may not import."""
    own = {package_of(path) for path in module.written}
    needed = {package_of(path) for one in with_needs([module]) for path in one.written}
    return {other for one in own for other in needed - {one} if DEPTH[other] <= DEPTH[one]}


def test_every_c_file_of_a_library_is_in_one_module(modules):
    listed = sorted(path for module in modules for path in module.written)
    assert len(listed) == len(set(listed))
    unlisted = set(SOURCE.rglob("*.[ch]")).difference(listed)
    assert {path for path in unlisted if package_of(path) not in OUTSIDE_LIBRARIES} == set()


def test_other_c_includes_only_its_own_packages_files_and_the_runtimes():
    homes = defaultdict(set)
    for path in SOURCE.rglob("*.h"):
        homes[path.name].add(package_of(path))
    for package in OUTSIDE_LIBRARIES:
        for path in (SOURCE / package).rglob("*.[ch]"):
            for name in homes.keys() & INCLUDE.findall(path.read_text("utf-8")):
                assert homes[name] & {package, "runtime"}, f"{path} includes {name}"


def test_every_include_is_of_the_module_or_of_one_that_it_needs(modules):
    assert {one.name: names for one in modules if (names := undeclared_includes(one))} == {}
    assert undeclared_includes(CModule("bare", [SOURCE / "runtime/c/cpu.c"])) == {"cpu.h"}


def test_no_module_needs_one_of_a_higher_layer(modules):
    assert {one.name: names for one in modules if (names := higher_needs(one))} == {}
    assert "kernels" in higher_needs(CModule("low", [SOURCE / "runtime/c/cpu.c"], needs=modules))

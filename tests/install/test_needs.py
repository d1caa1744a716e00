"""Missing and partly installed tools skip tests, and CI's two runs leave no test out."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, needs
from torchferry import emulate
from torchferry.emulate import qemu
from torchferry.errors import MissingEmulatorError
from torchferry.extras import how_to_install
from torchferry.targets import TARGETS

SUITE = """
import shutil, pytest
from torchferry.emulate import wine

def lacks_wine():
    try:
        wine.command(None, None)
    except wine.EmulatorError:
        return True

@pytest.fixture(scope="module")
def adapting():
    lacks_wine()

def test_plain(): pass
def test_skips(): wine.command(None, None)
def test_carries_on(): lacks_wine()
def test_plain_again(): pass
def test_opens_a_fixture(adapting): pass
def test_shares_it(adapting): pass
"""


@pytest.fixture
def fake(tmp_path, monkeypatch):
    """Leaves on PATH only the shell scripts that the test writes."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def write(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return write


@pytest.mark.parametrize(
    ("name", "script", "ask", "advice"),
    [
        ("llvm-mca", "", lambda: needs.tool("llvm-mca-19"), "llvm-19"),
        ("gcc", "exit 1", lambda: needs.tool("gcc"), "libc6-dev"),
        ("cmake", "echo cmake version 3.16.3", lambda: needs.tool("cmake"), "3.21 or later"),
        ("cmake", "echo cmake version 4.0.0", lambda: needs.tool("cmake"), "install make"),
        ("R", 'echo R version 4.3.1; [ "$1" != CMD ]', needs.r_with_headers, "r-base-dev"),
        ("gcc", 'case "$*" in *sanitize*) exit 1; esac', lambda: needs.sanitized("thread"), "tsan"),
        ("wine", "exit 1", lambda: needs.runner_or_skip(TARGETS["windows-x86_64"]), "wine"),
    ],
)
def test_part_of_a_tool_is_not_taken_for_the_whole(fake, name, script, ask, advice):
    fake("setarch", "")
    fake(name, script)
    with pytest.raises(pytest.skip.Exception, match=advice):
        ask()


def test_a_qemu_without_avx_does_not_pass_for_a_processor_with_it(fake, tmp_path, monkeypatch):
    fake("qemu-x86_64", '[ "$1" != --version ] || echo qemu-x86_64 version 6.2.0')
    monkeypatch.setattr(qemu, "_libc_root", lambda machine: tmp_path)
    with pytest.raises(MissingEmulatorError, match=r"qemu-user 7\.2|on a Linux machine"):
        emulate.runner(TARGETS["linux-x86_64"], "Haswell")


def test_the_second_run_has_all_that_missed_something_in_the_first(fake, tmp_path):
    (tmp_path / "test_it.py").write_text(SUITE)

    def outcomes(*options):
        command = [sys.executable, "-m", "pytest", "-p", "tests.support.two_runs", "-rA", *options]
        variables = {**os.environ, "PYTHONPATH": str(ROOT)}
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        found = re.findall(r"(?m)^(PASSED|FAILED) test_it.py::test_(\w+)", done.stdout)
        return {name: outcome for outcome, name in found}

    assert list(outcomes("--note-passed=passed").values()) == ["PASSED"] * 5
    assert outcomes("--except-passed=passed", "--no-skips") == {
        "skips": "FAILED",
        "carries_on": "PASSED",
        "opens_a_fixture": "PASSED",
        "shares_it": "PASSED",
    }


def test_an_extra_is_installed_from_the_clone():
    *command, wanted = shlex.split(how_to_install("pyro"))
    assert command == ["pip", "install", "-e"]
    assert wanted.endswith("[pyro]")
    assert Path(wanted.removesuffix("[pyro]"), "src/torchferry").is_dir()


def test_nothing_says_to_install_torchferry_by_name():
    files = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/*.md")]
    files += [*ROOT.glob("src/**/*.py"), *ROOT.glob("src/**/*.jinja")]
    by_name = re.compile(r"""install (-\S+ )*['"]?torchferry\b""")
    assert [file for file in files if by_name.search(file.read_text("utf-8"))] == []

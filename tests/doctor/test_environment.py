"""`doctor --env`, on Pythons whose record of their own build is changed."""

import json
import os
import shlex
import subprocess
import sys
import sysconfig

import pytest

from tests.support import needs
from torchferry.cli.app import run_command
from torchferry.doctor.environment.audit import audit_environment
from torchferry.doctor.environment.interpreter import describe

FLAG = "-fno-semantic-interposition"
VERSION = sysconfig.get_python_version()


@pytest.fixture
def gcc():
    include = f"-I{sysconfig.get_path('include')}"
    needs.compiler("gcc", include, header="Python.h", packages="python3-dev")


@pytest.fixture
def record(gcc, tmp_path, monkeypatch):
    """Makes each Python that starts from now on believe that it was built so."""
    for name in ("CC", "CFLAGS", "CPPFLAGS", "LDFLAGS", "LDSHARED"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "libthere.so").touch()
    plain = {"CC": "gcc", "CFLAGS": "-O1", "LDSHARED": "gcc -shared"}
    plain |= {"LIBDIR": str(tmp_path), "LIBPL": str(tmp_path), "LDLIBRARY": "libthere.so"}

    def change(code="", **recorded):
        update = f"sysconfig.get_config_vars().update({plain | recorded!r})"
        (tmp_path / "sitecustomize.py").write_text(f"import os, sys, sysconfig\n{update}\n{code}")

    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    return change


@pytest.fixture
def clang_8(tmp_path):
    """gcc, but for refusing the flag in the words of clang 8."""
    path = tmp_path / "clang-8"
    refusal = f"echo \"clang: error: unknown argument: '{FLAG}'\" >&2; exit 1"
    path.write_text(f'#!/bin/sh\ncase " $* " in *" {FLAG} "*) {refusal};; esac\nexec gcc "$@"\n')
    path.chmod(0o755)
    return str(path)


def rules():
    return [(each.rule, each.severity) for each in audit_environment().findings]


def follow(finding, monkeypatch):
    for command in finding.fix.split("; "):
        export, setting = shlex.split(command)
        assert export == "export"
        monkeypatch.setenv(*setting.split("=", 1))


def test_this_python_can_build(gcc, capsys):
    needs.tool(shlex.split(sysconfig.get_config_var("CC"))[0])
    assert run_command(["doctor", "--env", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["environment"]["version"] == VERSION


def test_the_printed_setting_mends_a_build_that_a_recorded_flag_kills(
    record, clang_8, tmp_path, monkeypatch
):
    record(CFLAGS=f"-O1 {FLAG} -isystem '/a b' -DNDEBUG")
    monkeypatch.setenv("CC", clang_8)
    (tmp_path / "m.c").write_text("int m(void) { return 1; }\n")
    setup = "import setuptools as s; s.setup(name='m', ext_modules=[s.Extension('m', ['m.c'])])"

    def build():
        command = [sys.executable, "-c", setup, "build_ext"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert f"unknown argument: '{FLAG}'" in build().stderr
    (found,) = audit_environment().findings
    assert (found.rule, found.severity) == ("compiler-flag", "error")
    assert f"It refuses {FLAG}, from Python's recorded CFLAGS" in found.message
    follow(found, monkeypatch)
    assert shlex.split(os.environ["CFLAGS"]) == ["-O1", "-isystem", "/a b", "-DNDEBUG"]
    assert build().returncode == 0


@pytest.mark.parametrize(
    ("recorded", "own", "rule"),
    [
        ({"LDSHARED": "gcc -shared -Wl,--no-such -L /a"}, {}, "linker-flag"),
        ({}, {"LDFLAGS": "-lno_such_library"}, "linker-flag"),
        ({}, {"CFLAGS": "-O1 -fno-such"}, "compiler-flag"),
        ({"CC": "gcc -fno-such", "LDSHARED": "gcc -fno-such -shared"}, {}, "compiler-flag"),
        ({"CC": "absent-gcc", "LDSHARED": "absent-gcc -shared"}, {}, "no-compiler"),
    ],
)
def test_each_printed_setting_mends_its_fault(record, monkeypatch, recorded, own, rule):
    record(**recorded)
    for name, value in own.items():
        monkeypatch.setenv(name, value)
    (found,) = audit_environment().findings
    assert (found.rule, found.severity) == (rule, "error")
    follow(found, monkeypatch)
    assert rules() == []


def test_a_static_libpython_that_is_named_but_absent(record, tmp_path):
    shared = tmp_path / f"libpython{VERSION}.so"
    shared.touch()
    record(LDLIBRARY=f"libpython{VERSION}.a")
    (found,) = audit_environment().findings
    assert (found.rule, found.file) == ("missing-libpython", f"libpython{VERSION}.a")
    assert f"-DPython_LIBRARY={shared}" in found.fix


def test_headers_that_are_absent_or_do_not_compile(record, tmp_path):
    record(f"sys.base_prefix = {str(tmp_path)!r}; sysconfig.get_path = lambda _: sys.base_prefix")
    (found,) = audit_environment().findings
    assert (found.rule, f"python{VERSION}-dev" in found.fix) == ("python-headers", True)
    (tmp_path / "Python.h").write_text("#include <absent_crypt.h>\n")
    (found,) = audit_environment().findings
    assert (found.rule, "absent_crypt.h" in found.message) == ("python-headers", True)


@pytest.mark.parametrize(
    ("kernel", "machine", "expected"),
    [
        ("RELEASE_ARM64_T8103", "x86_64", [("intel-on-apple-silicon", "warning")]),
        ("RELEASE_ARM64_T8103", "arm64", []),
        ("RELEASE_X86_64", "x86_64", []),
    ],
)
def test_an_intel_process_on_apple_silicon(record, kernel, machine, expected):
    record(f"os.uname = lambda: ('Darwin', 'mac', '23.0.0', 'root:xnu/{kernel}', '{machine}')")
    assert rules() == expected


@pytest.mark.parametrize(("program", "message"), [("absent", "cannot run"), ("true", "as Python")])
def test_an_interpreter_that_is_none_is_wrong_usage(program, message, capsys):
    assert run_command(["doctor", "--env", "--interpreter", program]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("name", "form"), [("CFLAGS", "-I {}"), ("CPATH", "{}")])
def test_headers_may_be_given_by_a_setting(name, form, record, tmp_path, monkeypatch):
    record(f"sys.base_prefix = {str(tmp_path)!r}; sysconfig.get_path = lambda _: sys.base_prefix")
    (tmp_path / "other").mkdir()
    (tmp_path / "other/Python.h").touch()
    monkeypatch.setenv(name, form.format(tmp_path / "other"))
    assert rules() == []


def test_no_module_of_the_working_folder_is_run(tmp_path, monkeypatch):
    (tmp_path / "platform.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    assert describe(None).version == VERSION

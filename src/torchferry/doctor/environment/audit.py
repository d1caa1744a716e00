"""`doctor --env`: what keeps a package from being built from source, and how to fix it."""

import glob
import os
import re
import shlex
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from torchferry.doctor.environment import compiler
from torchferry.doctor.environment.interpreter import Interpreter, describe
from torchferry.doctor.findings import Finding, Report, Rule

_LIBPYTHON = Rule("missing-libpython", "A library that Python names but lacks.")
_ROSETTA = Rule("intel-on-apple-silicon", "A Python that runs under Rosetta.")
_UNTRIED = Rule("compiler-not-tried", "That Windows' compiler was not checked.")


def audit_environment(program: str | None = None) -> Report:
    """Runs the Python `program`, by default this one, and its compiler."""
    python = describe(program)
    about = {key: getattr(python, key) for key in ("executable", "version", "system", "machine")}
    line = f"Python {python.version} for {python.system} on {python.machine}: {python.executable}"
    missing = list(_headers(python))
    report = Report([*_rosetta(python), *missing, *_libpython(python)], [line])
    report.data["environment"] = about
    if python.system == "Windows":
        message = "Python records no flags on Windows, so no compiler was tried."
        report.findings.append(_UNTRIED.finding("note", python.executable, message, ""))
        return report
    about["compiler"] = " ".join(chain(*compiler.commands(python)[0]["CC"]))
    report.lines.append(f"Compiler: {about['compiler']}")
    with tempfile.TemporaryDirectory(prefix="torchferry-") as scratch:
        report.findings += compiler.TrialBuild(python, Path(scratch)).findings(
            has_headers=not missing
        )
    return report


def _rosetta(python: Interpreter) -> Iterator[Finding]:
    # Rosetta changes the machine's name, but not the kernel's description of itself.
    if (python.system, python.machine) == ("Darwin", "x86_64") and "ARM64" in python.kernel:
        message = (
            "It runs as an Intel process on Apple silicon, so pip installs and builds x86-64 "
            "code, which arm64 programs cannot load."
        )
        fix = (
            "Open a shell with `arch -arm64 zsh` and make the environment again from an arm64 "
            "Python; with conda, first export CONDA_SUBDIR=osx-arm64."
        )
        yield _ROSETTA.finding("warning", python.executable, message, fix)


def _headers(python: Interpreter) -> Iterator[Finding]:
    words = ("".join(flag) for flags in compiler.commands(python)[0].values() for flag in flags)
    given = (match[2] for word in words if (match := re.fullmatch("-(I|isystem)(.+)", word)))
    folders = [*python.includes, *given]
    for name in ("CPATH", "C_INCLUDE_PATH"):
        folders += filter(None, os.environ.get(name, "").split(os.pathsep))
    if any(os.path.isfile(os.path.join(folder, "Python.h")) for folder in folders):
        return
    if found := _matches([python.prefix], f"include/python{python.version}*/Python.h"):
        flags = f"{os.environ.get('CPPFLAGS', '')} -I{shlex.quote(os.path.dirname(found[0]))}"
        fix = f"export CPPFLAGS={shlex.quote(flags.strip())}"
    else:
        fix = (
            f"Install Python's headers: python{python.version}-dev on Debian and Ubuntu, "
            f"python{python.version}-devel on Fedora."
        )
    yield compiler.HEADERS.finding("error", python.includes[0], "Python.h is not there.", fix)


def _libpython(python: Interpreter) -> Iterator[Finding]:
    recorded = python.recorded
    if python.system == "Windows":
        folders = [os.path.join(python.prefix, "libs")]
        name = f"python{python.version.replace('.', '')}{recorded.get('abi_thread', '')}.lib"
    else:
        name, library_folder = recorded.get("LDLIBRARY", ""), recorded.get("LIBDIR", "")
        folders = [library_folder, os.path.join(library_folder, recorded.get("MULTIARCH", ""))]
        folders += [recorded.get(key, "") for key in ("LIBPL", "PYTHONFRAMEWORKPREFIX")]
    if not name or _matches(folders, glob.escape(name)):
        return
    message = (
        f"Python names it as its library, but it is not in {folders[0]}. A build that links to "
        "Python fails, as many with CMake do; a plain extension module on Unix does not need it."
    )
    folders.append(os.path.join(python.prefix, "lib"))
    if found := _matches(folders, f"libpython{python.version}*"):
        flags = (
            f"-D{key}_LIBRARY={shlex.quote(found[0])}" for key in ("Python", "Python3", "PYTHON")
        )
        fix = f"export CMAKE_ARGS={shlex.quote(' '.join(flags))}"
    else:
        fix = (
            f"Install it: libpython{python.version}-dev on Debian and Ubuntu, libpython-static "
            "with conda. With pyenv, export PYTHON_CONFIGURE_OPTS=--enable-shared and reinstall."
        )
    yield _LIBPYTHON.finding("warning", name, message, fix)


def _matches(folders: list[str], pattern: str) -> list[str]:
    patterns = (os.path.join(glob.escape(folder), pattern) for folder in folders if folder)
    return [path for each in patterns for path in sorted(glob.glob(each)) if os.path.isfile(path)]

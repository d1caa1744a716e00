"""Tries the commands with which setuptools would build an extension module."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from torchferry.doctor.environment.interpreter import MOST_SECONDS, Interpreter, run
from torchferry.doctor.findings import Finding, Rule
from torchferry.errors import UsageError

_NO_COMPILER = Rule("no-compiler", "A missing or broken compiler or linker.")
_COMPILER_FLAG = Rule("compiler-flag", "Flags that the compiler refuses.")
_LINKER_FLAG = Rule("linker-flag", "Flags that the linker refuses.")
HEADERS = Rule("python-headers", "A missing or broken `Python.h`.")
_PLAIN = "int torchferry_probe(void);\nint torchferry_probe(void) { return 0; }\n"
_USUAL_COMPILERS = ("cc", "gcc", "clang")
_PASS_NEXT_WORD_ON = [("-Xlinker",), ("-Xclang",), ("-mllvm",)]
Flag = tuple[str, ...]
"""An option with its operands. The first of a command is the program."""
Settings = dict[str, list[Flag]]


def commands(python: Interpreter) -> tuple[Settings, Settings]:
    """The settings that make up the compiler's command and the linker's, in order."""
    recorded, own = python.recorded, os.environ
    compiler, linker = recorded.get("CC", "cc"), recorded.get("LDSHARED", "cc -shared")
    if "CC" in own and linker.startswith(compiler):
        linker = own["CC"] + linker[len(compiler) :]
    compiling = {
        "CC": own.get("CC", compiler),
        "CFLAGS": own.get("CFLAGS", recorded.get("CFLAGS", "")),
        "CPPFLAGS": own.get("CPPFLAGS", ""),
    }
    linking = {"LDSHARED": own.get("LDSHARED", linker)}
    linking |= {name: own.get(name, "") for name in ("LDFLAGS", "CFLAGS", "CPPFLAGS")}
    return _split(compiling), _split(linking)


@dataclass
class TrialBuild:
    python: Interpreter
    scratch: Path

    def findings(self, has_headers: bool) -> Iterator[Finding]:
        compiling, linking = commands(self.python)
        if failure := self._compile(_words(compiling)):
            if fatal := self._compile(_program(compiling)):
                yield self._no_compiler(_program(compiling), fatal)
                return
            accepted = _accepted(compiling, self._compile)
            yield _refused(_COMPILER_FLAG, compiling, accepted, failure)
            gone = _dropped(compiling, accepted)
            # A compiler's own options, and the user's, are on the linker's command too.
            inherited = linking["LDSHARED"][: len(compiling["CC"])] == compiling["CC"]
            if inherited and "LDSHARED" not in os.environ:
                linking["LDSHARED"][: len(compiling["CC"])] = accepted["CC"]
            linking |= {k: accepted[k] for k in ("CFLAGS", "CPPFLAGS") if set(compiling[k]) & gone}
            compiling = accepted
        if has_headers and (failure := self._compile(_words(compiling), "#include <Python.h>\n")):
            message = f"Python.h does not compile: {failure}"
            fix = (
                "Install the package that has the header named, such as libc6-dev or libxcrypt, "
                "or export CPPFLAGS=-IFOLDER for the folder that holds it."
            )
            yield HEADERS.finding("error", self.python.includes[0], message, fix)
        yield from self._linking_findings(_words(compiling), linking)

    def _linking_findings(self, compiler: list[str], linking: Settings) -> Iterator[Finding]:
        self._compile(compiler)
        if not (failure := self._link(_words(linking))):
            return
        # Without these there is no library to link, and every other flag would look at fault.
        kinds = [flag for flag in linking["LDSHARED"] if flag[0] in ("-shared", "-bundle")]
        attempt = partial(self._link, ending=[word for flag in kinds for word in flag])
        if fatal := attempt(_program(linking)):
            message = f"It cannot link a library: {fatal}"
            plain = shlex.join([*compiler[:1], *(kinds[0] if kinds else ["-shared"])])
            fix = f"Install the linker and the C library's files, or {_export('LDSHARED', plain)}"
            yield _NO_COMPILER.finding("error", shlex.join(_program(linking)), message, fix)
        else:
            yield _refused(_LINKER_FLAG, linking, _accepted(linking, attempt), failure)

    def _no_compiler(self, program: list[str], failure: str) -> Finding:
        working = (name for name in _USUAL_COMPILERS if shutil.which(name))
        if other := next((name for name in working if not self._compile([name])), None):
            fix = _export("CC", other)
        elif self.python.system == "Darwin":
            fix = "xcode-select --install"
        else:
            fix = "Install gcc or clang, or export CC with the path of one."
        message = f"This compiler cannot be used: {failure}"
        return _NO_COMPILER.finding("error", shlex.join(program) or "CC", message, fix)

    def _compile(self, command: Sequence[str], preamble: str = "") -> str | None:
        source = self.scratch / "probe.c"
        source.write_text(preamble + _PLAIN)
        shared = self.python.recorded.get("CCSHARED", "").split()
        includes = (f"-I{folder}" for folder in self.python.includes)
        files = ["-c", str(source), "-o", str(source.with_suffix(".o"))]
        return self._error_of(command, [*shared, *includes, *files])

    def _link(self, command: Sequence[str], ending: Sequence[str] = ()) -> str | None:
        files = [str(self.scratch / "probe.o"), "-o", str(self.scratch / "probe.so")]
        return self._error_of(command, [*ending, *files])

    def _error_of(self, command: Sequence[str], rest: Sequence[str]) -> str | None:
        """None if it succeeds."""
        if not command:
            return "the setting is empty"
        try:
            done = run([*command, *rest])
        except OSError as error:
            return str(error.strerror)
        except subprocess.TimeoutExpired as error:
            raise UsageError(f"{command[0]} did not finish in {MOST_SECONDS} s") from error
        lines = done.stderr.replace(f"{self.scratch}{os.sep}", "").strip().splitlines()
        errors = [line for line in lines if "error" in line and "collect2" not in line]
        return [*errors, *lines, f"status {done.returncode}"][0][:300] if done.returncode else None


def _split(texts: dict[str, str]) -> Settings:
    settings: Settings = {}
    for name, text in texts.items():
        flags = settings[name] = []
        try:
            words = shlex.split(text)
        except ValueError as error:
            raise UsageError(f"the quotes in {name} do not pair") from error
        for word in words:
            if flags and (word[:1] != "-" or flags[-1] in _PASS_NEXT_WORD_ON):
                flags[-1] += (word,)
            else:
                flags.append((word,))
    return settings


def _words(settings: Settings) -> list[str]:
    return [word for flags in settings.values() for flag in flags for word in flag]


def _program(settings: Settings) -> list[str]:
    return [word for flag in next(iter(settings.values()))[:1] for word in flag]


def _accepted(settings: Settings, attempt: Callable[[list[str]], str | None]) -> Settings:
    """Adds the flags one by one, since some are accepted only after others."""
    kept: Settings = {}
    for name, flags in settings.items():
        kept[name] = []
        for flag in flags:
            if not attempt([*_words(kept), *flag]):
                kept[name].append(flag)
    return kept


def _dropped(settings: Settings, kept: Settings) -> set[Flag]:
    return {flag for name in settings for flag in settings[name] if flag not in kept[name]}


def _refused(rule: Rule, settings: Settings, kept: Settings, failure: str) -> Finding:
    changed = [name for name in settings if kept[name] != settings[name]]
    origins = (
        f"${name}" if name in os.environ else f"Python's recorded {name}" for name in changed
    )
    flags = ", ".join(sorted(map(shlex.join, _dropped(settings, kept))))
    message = f"It refuses {flags}, from {' and '.join(origins)}: {failure}"
    exports = (_export(name, shlex.join(_words({name: kept[name]}))) for name in changed)
    return rule.finding("error", shlex.join(_program(settings)), message, "; ".join(exports))


def _export(name: str, value: str) -> str:
    return f"export {name}={shlex.quote(value)}"

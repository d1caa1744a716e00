"""Tells the user's code from the frameworks under it, and says which names it uses.

The frameworks keep no state of a model in their globals, and where they ask whether they are being
traced, both paths compute the same. Any other package counts as the user's. A message may also
point at a line of transformers, since that is where the model is written.
"""

import contextlib
import dis
import functools
import linecache
import os
import sys
import sysconfig
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

_FRAMEWORKS = {"torch", "torchferry", "numpy", "sympy", "pyro", "opt_einsum", "transformers"}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_NEVER_BLAMED = (
    contextlib.__file__,
    *(
        os.path.join(folder, "")
        for package in filter(None, map(find_spec, ("torch", "torchferry", "pyro")))
        for folder in package.submodule_search_locations or ()
    ),
)
_ONLY_PASSING_ON = (
    "torch._tensor",
    "torch.overrides",
    *(f"torchferry.{name}." for name in ("capture", "importers", "programs")),
    "numpy.",
)

Line = tuple[str, int]
Footprint = dict[CodeType, dict[str, Any]]
"""The user's functions that have run, each with its globals."""


@functools.cache
def _is_users_module(name: str, file: str | None) -> bool:
    package = name.partition(".")[0]
    if package in sys.stdlib_module_names:  # unless a file of the user's has taken the name
        return file is not None and not Path(file).is_relative_to(_STANDARD_LIBRARY)
    return package not in _FRAMEWORKS


def is_users_scope(scope: Mapping[str, Any]) -> bool:
    """`scope` holds a module's globals."""
    return _is_users_module(str(scope.get("__name__")), scope.get("__file__"))


def is_users_class(kind: type) -> bool:
    name = str(kind.__module__)
    return _is_users_module(name, getattr(sys.modules.get(name), "__dict__", {}).get("__file__"))


def is_users(frame: FrameType) -> bool:
    is_graph = frame.f_code.co_filename.startswith("<eval_with_key>")
    return not is_graph and is_users_scope(frame.f_globals)


def is_users_place(file: str, function: str) -> bool:
    """Whether a message may point there."""
    if file == "<string>":  # `python -c`, but also generated methods and guards
        return function[:1].isalpha()
    if file.startswith("<"):  # a prompt, a notebook or generated code
        return file == "<stdin>" or bool(linecache.getlines(file))
    return not file.startswith(_NEVER_BLAMED)


def blamed_line(error: BaseException) -> Line | None:
    """The innermost one of its traceback that a message may point at."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [(x.filename, x.lineno or 0) for x in frames if is_users_place(x.filename, x.name)]
    return lines[-1] if lines else None


def line_text(line: Line | None) -> str:
    """To end a message with."""
    return f"\n  at {line[0]}:{line[1]}: {linecache.getline(*line).strip()}" if line else ""


@dataclass(frozen=True)
class Site:
    """One instruction of the user's."""

    code: CodeType
    offset: int
    line: int

    def __str__(self) -> str:
        return line_text((self.code.co_filename, self.line)).lstrip().rstrip(": ")


def calling_site() -> Site | None:
    """Where the running tensor function was called, unless a framework called it."""
    frame: FrameType | None = sys._getframe()
    while frame and str(frame.f_globals.get("__name__")).startswith(_ONLY_PASSING_ON):
        frame = frame.f_back
    return Site(frame.f_code, frame.f_lasti, frame.f_lineno) if frame and is_users(frame) else None


def site_of(error: BaseException) -> Site | None:
    """The user's innermost line that the error went through before it was caught."""
    site, step = None, error.__traceback__
    while step:
        if is_users(step.tb_frame):
            site = Site(step.tb_frame.f_code, step.tb_lasti, step.tb_lineno)
        step = step.tb_next
    return site


@dataclass(frozen=True)
class Names:
    variables: tuple[str, ...]
    """Global ones."""
    attributes: tuple[str, ...]
    """With every string that `getattr` might be given."""
    imports: tuple[str, ...]


@functools.lru_cache(4096)
def names_in(code: CodeType) -> Names:
    instructions = list(dis.get_instructions(code))
    strings = tuple(one for one in code.co_consts if isinstance(one, str) and one.isidentifier())
    variables = tuple(one.argval for one in instructions if one.opname.endswith("_GLOBAL"))
    imports = tuple(one.argval for one in instructions if one.opname == "IMPORT_NAME")
    return Names(variables + strings * ("globals" in variables), code.co_names + strings, imports)

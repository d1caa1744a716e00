"""Tells a wheel that only reserves a name from one that holds something. Nothing in it is run."""

import ast
import re
import warnings

from torchferry.formats.archives import ZIP_ERRORS, open_archive

MOST_BYTES = 32 * 2**10
"""A larger wheel is taken to hold code."""
_MOST_UNPACKED_BYTES = 2**20
_MESSAGE_FUNCTIONS = ("print", "warnings.warn", "warn", "sys.exit", "exit")


def is_placeholder(wheel: bytes) -> bool:
    """One that brings in other projects, or holds data, is not. Nor is what cannot be read."""
    try:
        with open_archive(wheel) as archive:
            entries = [entry for entry in archive.infolist() if entry.file_size]
            return sum(entry.file_size for entry in entries) <= _MOST_UNPACKED_BYTES and all(
                _offers_nothing(entry.filename, archive.read(entry)) for entry in entries
            )
    except (*ZIP_ERRORS, ValueError):  # UsageError is one
        return False


def _offers_nothing(path: str, content: bytes) -> bool:
    if path.endswith(".dist-info/METADATA"):
        return not re.search(rb"(?im)^Requires-Dist:(?!.*\bextra\s*==)", content)
    if ".dist-info/" in path:
        return True
    try:
        with warnings.catch_warnings(action="ignore"):
            return path.endswith(".py") and all(map(_is_inert, ast.parse(content).body))
    except (SyntaxError, RecursionError, MemoryError):
        return False


def _is_inert(statement: ast.stmt) -> bool:
    match statement:
        case ast.Pass() | ast.Raise() | ast.Expr(ast.Constant()):
            return True
        case ast.Assign([ast.Name(name)], ast.Constant()):
            return name.startswith("__") or name == "name"
        case ast.Assign([ast.Name("__all__")], ast.List([]) | ast.Tuple([])):
            return True
        case ast.ImportFrom("__future__" | "sys" | "warnings", level=0):
            return True
        case ast.Import(names):
            return all(each.name in ("sys", "warnings") for each in names)
        case ast.Expr(ast.Call(function)):
            return ast.unparse(function) in _MESSAGE_FUNCTIONS
    return False

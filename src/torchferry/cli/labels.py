"""`--labels FILE`: the names of a model's classes."""

import ast
import json
import re
import warnings
from pathlib import Path
from typing import Any

from torchferry.errors import UsageError
from torchferry.formats.text import read_text

MOST_BYTES = 64 * 2**20
_FORMS = 'one name to a line, or JSON such as ["cat", "dog"] or {"0": "cat", "1": "dog"}'
_CODE_SUFFIXES = (".json", ".jsonc", ".json5", ".jsonl", ".py", ".js", ".yaml", ".yml", ".pbtxt")
# Signs of a list in some language. Names such as [CLS], C# and 3:1 have none.
_CODE = re.compile(
    r"""
      (?:^|=)[ \t]*[\[{(]\s*(?:u?['"\u2018\u201c]\w|\d+\s*:)  # a bracket, then a string or a key
    | \A\s*[\[{][^\]}\n]*(?:,|$)                              # a first bracket that holds a list
    | [=:\w][ \t]*[\[{][ \t]*$                                # a name, then an open bracket
    | ^[ \t]*['"\u2018\u201c].+['"\u2019\u201d][ \t]*[,:\]}]*[ \t]*$  # a quoted line
    | ^[ \t]*(?:```|~~~|//.|/\*.|\#[ ]\S|-[ ]\S)              # a fence, a comment or a bullet
    | ^[ \t]*['"]?\d+['"]?[ \t]*:[ \t'"]                      # a numbered entry
    | [\w'"],[ \t]*$                                        # an entry with its comma
    """,
    re.MULTILINE | re.VERBOSE,
)


def read(path: Path) -> list[str]:
    """One label to a line, or a list or a dictionary in JSON or Python."""
    text = re.sub(r"\r*\n|\r", "\n", read_text(path, f"--labels: {path}", MOST_BYTES))
    sign = _CODE.search(text)
    if sign or path.suffix.lower() in _CODE_SUFFIXES:
        labels = _in_order(path, _parsed(path, text, sign.end() if sign else 0))
    else:
        labels = _lines(path, text)
    if not labels:
        raise _error(path, "holds no labels")
    return labels


def _lines(path: Path, text: str) -> list[str]:
    labels = [line.strip() for line in text.rstrip().split("\n")] if text.strip() else []
    if "" in labels:
        # Skipping it would shift the later labels, and so would keeping it by mistake.
        raise _error(
            path, f"is blank on line {labels.index('') + 1}; remove it, or name that class"
        )
    return labels


class _Pairs(list[tuple[Any, Any]]):
    """A dictionary's entries, of which a repeated key drops none."""


def _parsed(path: Path, text: str, sign: int) -> object:
    try:
        return json.loads(text, object_pairs_hook=_Pairs)
    except (ValueError, RecursionError) as error:
        reason = error
    try:
        with warnings.catch_warnings(action="error"):  # such as of an unknown escape
            literal = ast.parse(text.strip(), mode="eval").body
        if not isinstance(literal, ast.Dict):
            return ast.literal_eval(literal)
        entries = zip(literal.keys, literal.values, strict=True)
        return _Pairs((key and ast.literal_eval(key), ast.literal_eval(it)) for key, it in entries)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        number = text.count("\n", 0, sign) + 1
        raise _error(
            path,
            f"is not valid JSON ({reason}) or Python, and line {number} is no plain name: "
            f"{text.split(chr(10))[number - 1]!r:.60}. Give {_FORMS}",
        ) from None


def _in_order(path: Path, found: object) -> list[str]:
    if isinstance(found, _Pairs):
        is_by_name = all(type(number) is int for _, number in found)
        by_number = {str(b if is_by_name else a): a if is_by_name else b for a, b in found}
        found = [by_number.get(str(number)) for number in range(len(found))]
    if not isinstance(found, list | tuple) or not all(isinstance(one, str) for one in found):
        raise _error(path, f"must be a list of names, or number each once from 0. Give {_FORMS}")
    return list(found)


def _error(path: Path, reason: str) -> UsageError:
    return UsageError(f"--labels: {path} {reason}")

"""`--labels FILE`: the names of a model's classes."""

import codecs
import json
import re
from pathlib import Path

from torchferry.errors import UsageError

MOST_BYTES = 64 * 2**20


def read(path: Path) -> list[str]:
    """One label to a line, or JSON: a list, or an object whose keys are the classes' numbers."""
    text = _text(path)
    try:
        labels = (
            _from_json(path, text) if re.match(r'\s*(\[\s*|\{\s*)"', text) else _lines(path, text)
        )
    except (json.JSONDecodeError, RecursionError) as error:
        raise _error(path, f"is not valid JSON: {error}") from None
    if not labels:
        raise _error(path, "holds no labels")
    return labels


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise _error(path, f"is over the limit of {MOST_BYTES:,} bytes")
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
    except OSError as error:
        raise _error(path, f"cannot be read: {error.strerror}") from error
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise _error(path, "is not UTF-8, or UTF-16 with a byte order mark; save it as UTF-8")
    return text


def _lines(path: Path, text: str) -> list[str]:
    labels = [line.strip() for line in re.split(r"\r*\n|\r", text.rstrip())] if text.strip() else []
    if "" in labels:
        # Skipping it would shift the later labels, and so would keeping it by mistake.
        raise _error(
            path, f"is blank on line {labels.index('') + 1}; remove it, or name that class"
        )
    return labels


def _from_json(path: Path, text: str) -> list[str]:
    found = json.loads(text)
    if isinstance(found, dict):
        found = [found.get(str(number)) for number in range(len(found))]
    if not all(isinstance(label, str) for label in found):
        raise _error(path, 'must be a list of names, or an object like {"0": "cat", "1": "dog"}')
    return list(found)


def _error(path: Path, reason: str) -> UsageError:
    return UsageError(f"--labels: {path} {reason}")

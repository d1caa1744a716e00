"""The files that a checkpoint may have beside its configuration and weights."""

import json
from pathlib import Path
from typing import Any

from torchferry.errors import UsageError

_TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "tokenizer.model",
    "vocab.json",
    "vocab.txt",
)


def find(location: str, name: str) -> Path | None:
    """`location` is a folder or a hub ID. As in transformers, a file that is not in the cache
    counts as absent while the hub cannot be reached."""
    from transformers.utils.hub import cached_file

    found = cached_file(
        location,
        name,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    )
    return Path(found) if found else None


def read_json(location: str, name: str) -> Any:
    """None if there is no such file."""
    path = find(location, name)
    try:
        return json.loads(path.read_text("utf-8")) if path else None
    except ValueError as error:
        raise UsageError(f"the checkpoint's {name} is not valid JSON: {error}") from None


def read_tokenizer(location: str) -> Any:
    """None without its files, from which AutoTokenizer would make an empty one."""
    from transformers import AutoTokenizer

    if not any(find(location, name) for name in _TOKENIZER_FILES):
        return None
    return AutoTokenizer.from_pretrained(location, trust_remote_code=False)

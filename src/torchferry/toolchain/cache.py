"""Small build products, kept by the hash of what they were made from."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from torchferry.files import atomic_path
from torchferry.toolchain import zig

_CHECKSUM_BYTES = 32


def cache_folder() -> Path:
    override = os.environ.get("TORCHFERRY_CACHE")
    if override:
        return Path(override).expanduser().absolute()
    return platformdirs.user_cache_path("torchferry", appauthor=False)


def provide(file: Path, recipe: object, make: Callable[[], None]) -> None:
    """Put `file` in place: from the cache if it knows `recipe` (JSON data), else by `make`.

    Entries are checksummed and replaced whole, so builds need no lock, and a damaged entry is
    only a miss. A cache that cannot be written costs time and nothing else.
    """
    key = hashlib.sha256(json.dumps([zig.version(), recipe], sort_keys=True).encode()).hexdigest()
    entry = cache_folder() / "objects" / key[:2] / key
    content = _read(entry)
    if content is not None:
        file.write_bytes(content)
        return
    make()
    content = file.read_bytes()
    with suppress(OSError), atomic_path(entry) as partial:
        partial.write_bytes(_checksum(entry, content) + content)


def _read(entry: Path) -> bytes | None:
    try:
        stored = entry.read_bytes()
    except OSError:
        return None
    content = stored[_CHECKSUM_BYTES:]
    return content if stored[:_CHECKSUM_BYTES] == _checksum(entry, content) else None


def _checksum(entry: Path, content: bytes) -> bytes:
    return hashlib.sha256(entry.name.encode() + content).digest()

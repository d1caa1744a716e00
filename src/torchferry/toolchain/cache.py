"""Small build products, kept by the hash of what they were made from."""

import hashlib
import json
import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from torchferry.files import atomic_path
from torchferry.toolchain import zig

LIMIT_BYTES = 256 << 20
_CHECKSUM_BYTES = 32
_BLOCK_BYTES = 4096
# An entry, or what a killed build left of one. The user may keep other things in the folder.
_OURS = re.compile(r"[0-9a-f]{64}|\.[0-9a-f]{16}\.partial")
# By folder, how much this process may still write before it looks at the cache's size again.
_bytes_until_trim: dict[Path, int] = {}
_trim_lock = threading.Lock()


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
        with suppress(OSError):
            os.utime(entry)
        _record_write(entry.parents[1], 0)
        return
    make()
    content = file.read_bytes()
    with suppress(OSError), atomic_path(entry) as partial:
        partial.write_bytes(_checksum(entry, content) + content)
    _record_write(entry.parents[1], _on_disk(_CHECKSUM_BYTES + len(content)))


def _record_write(objects: Path, size: int) -> None:
    with _trim_lock:
        left = _bytes_until_trim.get(objects, -1) - size
        if left < 0:
            left = LIMIT_BYTES // 16
            _trim(objects, LIMIT_BYTES - left)
        _bytes_until_trim[objects] = left


def _trim(objects: Path, limit: int) -> None:
    """Delete the entries unused for longest. To a build that wanted one, that is only a miss."""
    entries = []
    for folder, _, names in os.walk(objects):
        for name in filter(_OURS.fullmatch, names):
            with suppress(OSError):
                facts = os.stat(path := os.path.join(folder, name))
                entries.append((facts.st_mtime_ns, _on_disk(facts.st_size), path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > limit:
            with suppress(OSError):
                os.unlink(path)


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES


def _read(entry: Path) -> bytes | None:
    try:
        stored = entry.read_bytes()
    except OSError:
        return None
    content = stored[_CHECKSUM_BYTES:]
    return content if stored[:_CHECKSUM_BYTES] == _checksum(entry, content) else None


def _checksum(entry: Path, content: bytes) -> bytes:
    return hashlib.sha256(entry.name.encode() + content).digest()

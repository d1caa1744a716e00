"""Opens a zip archive only if what it says of its own size is within reason."""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torchferry.errors import UsageError

MOST_BYTES = 64 * 2**30
MOST_ENTRIES = 200_000
MOST_DIRECTORY_BYTES = 32 * 2**20
MOST_EXPANSION = 100
FREE_EXPANSION_BYTES = 512 * 2**20
"""Up to here an archive may expand by any factor, as one of zeros does."""
MOST_DESCRIPTION_BYTES = 512 * 2**20
"""For all the parts that are parsed, as against copied."""
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError)
"""What zipfile raises for a damaged archive."""

_DESCRIPTIONS = (".json", ".py", ".pkl")
_ENCRYPTED = 1
_LENGTHS_AT = 26
"""In an entry's own header, those of its name and its extra field, which its data follows."""


class _Guarded(io.BufferedReader):
    """zipfile reads the directory in one piece, and parses it all before it can be counted."""

    opening: str | None = None

    def read(self, size: int | None = -1, /) -> bytes:
        if self.opening and (size or 0) > MOST_DIRECTORY_BYTES:
            raise _over(self.opening, "has a directory of", size or 0, MOST_DIRECTORY_BYTES)
        return super().read(size)


@contextmanager
def open_archive(source: Path | bytes, name: str | None = None) -> Iterator[zipfile.ZipFile]:
    """Raises UsageError past a limit, and zipfile.BadZipFile for what is no zip archive.

    zipfile never yields more of an entry than the directory declares, so the limits hold for an
    archive that lies, too.
    """
    name = name or (str(source) if isinstance(source, Path) else "the archive")
    raw: Any = io.FileIO(source) if isinstance(source, Path) else io.BytesIO(source)
    with _Guarded(raw) as file:
        size = file.seek(0, io.SEEK_END)
        check_size(name, size)
        file.opening = name
        with zipfile.ZipFile(file) as archive:
            file.opening = None
            _check_entries(name, size, archive.infolist())
            yield archive


def data_offset(path: Path, entry: zipfile.ZipInfo) -> int:
    """For an entry that zipfile has opened, and whose own header is therefore sound."""
    with path.open("rb") as file:
        file.seek(entry.header_offset + _LENGTHS_AT)
        return entry.header_offset + _LENGTHS_AT + 4 + int(sum(struct.unpack("<HH", file.read(4))))


def check_size(name: str, size: int) -> None:
    if size > MOST_BYTES:
        raise _over(name, "has", size, MOST_BYTES)


def most_unpacked_bytes(size: int) -> int:
    return min(max(size * MOST_EXPANSION, FREE_EXPANSION_BYTES), MOST_BYTES)


def _check_entries(name: str, size: int, entries: list[zipfile.ZipInfo]) -> None:
    if len(entries) > MOST_ENTRIES:
        raise _over(name, "has", len(entries), MOST_ENTRIES, "entries")
    unpacked = sum(entry.file_size for entry in entries)
    allowed = most_unpacked_bytes(size)
    if unpacked > allowed:
        raise _over(name, f"has {size:,} bytes and would unpack to", unpacked, allowed)
    parsed = sum(entry.file_size for entry in entries if entry.filename.endswith(_DESCRIPTIONS))
    if parsed > MOST_DESCRIPTION_BYTES:
        raise _over(name, "has code and JSON of", parsed, MOST_DESCRIPTION_BYTES)
    for entry in entries:
        if entry.flag_bits & _ENCRYPTED:
            raise UsageError(f"{name} is an encrypted zip archive; unpack it first")
        # zipfile expands the other methods with no bound.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UsageError(f"{name} is a zip archive of an unusual compression; unpack it first")


def _over(name: str, what: str, amount: int, limit: int, unit: str = "bytes") -> UsageError:
    return UsageError(f"{name} {what} {amount:,} {unit}, over the limit of {limit:,}")

"""Text files that people write by hand, such as labels and requirements."""

import codecs
from contextlib import suppress
from pathlib import Path

from torchferry.errors import UsageError


def read_text(path: Path, name: str, most_bytes: int, errors: str = "strict") -> str:
    """UTF-8, or UTF-16 with a byte order mark, as PowerShell writes. Messages call it `name`."""
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except (OSError, ValueError) as error:
        raise UsageError(f"{name} cannot be read: {getattr(error, 'strerror', error)}") from error
    if len(data) > most_bytes:
        raise UsageError(f"{name} is over the limit of {most_bytes:,} bytes")
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    with suppress(UnicodeDecodeError):
        text = data.decode("utf-16" if is_wide else "utf-8-sig", errors)
        if "\0" not in text:
            return text
    raise UsageError(f"{name} is not UTF-8, or UTF-16 with a byte order mark; save it as UTF-8")

"""Reads a library of any format."""

from pathlib import Path

import lief

from torchferry.errors import UsageError
from torchferry.formats import elf, macho, pe
from torchferry.formats.facts import LibraryFacts

_READERS = {b"\x7fELF": elf.read, b"\xcf\xfa\xed\xfe": macho.read, b"MZ": pe.read}


def read_library(path: Path) -> LibraryFacts:
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    for prefix, read in _READERS.items():
        if magic.startswith(prefix):
            with lief.logging.level_scope(lief.logging.LEVEL.OFF):
                facts = read(path)
            if facts is None:
                raise UsageError(f"{path} is damaged: its headers cannot be read")
            return facts
    raise UsageError(f"{path} is not a 64-bit Mach-O, an ELF or a PE library")

"""What each format's linker is asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchferry.targets import Target


@dataclass(frozen=True, kw_only=True)
class Link:
    target: Target
    folder: Path
    objects: Sequence[str]
    output: str
    """The file to make in `folder`, and the name that a library knows itself by."""
    imports: Mapping[str, Sequence[str]]
    """The functions that may be called, by system library. Any other is an error."""
    export: str | None = None
    """A library's one function."""
    entry: str | None = None
    """A program's first function."""
    symbol_version: str | None = None
    """For ELF, the version that the objects give to their exports."""

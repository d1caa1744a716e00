"""Hand-written C that only some libraries carry."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchferry.runtime.schema import Interface, Procedure


@dataclass(frozen=True)
class Extension:
    interface: Interface
    procedures: Sequence[Procedure]
    """Those of the interface that this library has, with their groups filled."""
    sources: Mapping[str, str]
    facts: Mapping[str, Any] = field(default_factory=dict)
    """Further keys of the library's description."""


def sources_in(folder: Path) -> dict[str, str]:
    return {path.name: path.read_text("utf-8") for path in sorted(folder.glob("*.[ch]"))}

"""What a package is made from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchferry.runtime.schema import Interface
from torchferry.targets import Target


@dataclass(frozen=True)
class Bundle:
    name: str
    description: Mapping[str, Any]
    """The JSON that the library's `describe` returns."""
    weights_file: Path | None
    """None when the weights are embedded."""
    library: Callable[[Target], Path]
    """Builds a target's library on first use."""
    sources: Mapping[str, str] = field(default_factory=dict)
    """All of the library's C, by flat file name."""
    embedded_weights: Path | None = None
    """What the C expects as `tf_embedded_weights`; None when the weights are a file."""
    interfaces: Sequence[Interface] = ()
    """Of the library's extensions."""

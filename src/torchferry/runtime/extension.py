"""Hand-written C that only some libraries carry."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torchferry.runtime.modules import CModule
from torchferry.runtime.schema import Interface, Procedure


@dataclass(frozen=True)
class Extension:
    interface: Interface
    procedures: Sequence[Procedure]
    """Those of the interface that this library has, with their groups filled."""
    module: CModule
    facts: Mapping[str, Any] = field(default_factory=dict)
    """Further keys of the library's description."""

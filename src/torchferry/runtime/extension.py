"""Hand-written C that only some libraries carry."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torchferry.runtime.modules import CModule
from torchferry.runtime.schema import Argument, Interface, Procedure


@dataclass(frozen=True)
class Extension:
    interface: Interface
    procedures: Sequence[Procedure]
    """Those of the interface that this library has, with their groups filled."""
    module: CModule
    facts: Mapping[str, Any] = field(default_factory=dict)
    """Further keys of the library's description."""

    def specialized(self) -> Interface:
        """The interface for this library's packages, with its own defaults and filled groups.

        A procedure that it lacks stays, for hand-written parts to name, but is not offered.
        """
        own = {one.name: one for one in self.procedures}
        procedures = (
            own.get(one.name) or replace(one, method="") for one in self.interface.procedures
        )
        resolved = [replace(one, inputs=[*map(self._resolved, one.inputs)]) for one in procedures]
        return replace(self.interface, procedures=resolved)

    def _resolved(self, argument: Argument) -> Argument:
        default = argument.default_in(self.facts)
        # A name outside the enum, such as a traced guide, chooses another procedure.
        is_foreign = (
            argument.kind == "enum" and argument.enum and default not in argument.enum.values
        )
        default = argument.default if is_foreign else default
        return replace(argument, default=default, declared_default=argument.default)

"""One row of the table of back ends."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torchferry.codegen.offload import Offloader
from torchferry.emulate import StandIn
from torchferry.passes import Tuning
from torchferry.targets import TARGETS, Imports, Target, host


@dataclass(frozen=True, kw_only=True)
class Backend:
    name: str
    systems: tuple[str, ...] | None = None
    """The operating systems that have it, if not all."""
    tuning: Tuning = field(default_factory=Tuning)
    offloader: Offloader | None = None
    least_rows: int = 1
    """It takes no matmul of fewer."""
    is_reference: bool = False
    """Plain loops take the place of the tuned kernels."""
    imports: Callable[[Target], Imports] = lambda _: {}
    """What it calls beyond the C library, on a target that has it."""
    stand_in: Callable[[Any], StandIn] | None = None
    """Makes what takes the system's place under emulation, from the `device` given to `verify`."""

    def is_on(self, target: Target) -> bool:
        return self.systems is None or target.os in self.systems

    def imports_on(self, target: Target) -> Imports:
        return self.imports(target) if self.is_on(target) else {}

    def stand_in_on(self, target: Target, device: object = None) -> StandIn | None:
        is_needed = self.is_on(target) and target != host()
        return self.stand_in(device) if self.stand_in and is_needed else None

    def nearest_target(self) -> Target:
        """This machine if it has the back end, or else a target with its kind of processor."""
        here = host()
        having = [target for target in (here, *TARGETS.values()) if self.is_on(target)]
        return min(having, key=lambda target: target.arch != here.arch)

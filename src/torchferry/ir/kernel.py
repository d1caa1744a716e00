"""The choice of a kernel for a node. A pass makes it once, and every later stage reads it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from torchferry.runtime.modules import CModule


class Specialization(NamedTuple):
    """A microkernel for one geometry, compiled for each instruction set if some node uses it."""

    header: str
    """It has what the body calls."""
    prototype: str
    body: str


class Variants(NamedTuple):
    """Tables of microkernels, the fastest first. tf_FAMILY_NAME is a tf_FAMILY_kernels."""

    family: str
    rows: Sequence[tuple[str, str, str]]
    """NAME, its instruction set, and the C flags of the features that it needs beyond that."""


@dataclass(frozen=True, repr=False)
class Kernel:
    """tf_run_FUNCTION(launch, structure, arguments...), where the structure describes the node."""

    name: str
    """For people."""
    function: str
    module: CModule
    reference: CModule | None = None
    """The same function in plain loops. Without it, the reference library takes another kernel."""
    arguments: Sequence[str | int] = ()
    fields: Mapping[str, str | int] = field(default_factory=dict)
    """Further fields of the structure."""
    scratch_bytes: int = 0
    """For each thread."""
    overwrites_residual: bool = False
    """Each tile reads its residual just where it then writes, so the two may share memory."""
    specialization: Specialization | None = None
    variants: Variants | None = None
    """A library has one family of them at most."""

    def __repr__(self) -> str:
        return f"<{self.name}: tf_run_{self.function}>"

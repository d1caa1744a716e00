"""One compute function, and how it is dispatched."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from torchferry.codegen.kernel import NAME
from torchferry.ir.index import Index
from torchferry.ir.value import Value
from torchferry.kernels.microkernels import indented

MOST_OPERANDS = 30
"""Metal has 31 buffer slots, and the sizes are in the first."""
MOST_THREADS = 256
MOST_INDEX = 2**31 - 2**16
"""Shaders count in 32 bits, and may step a little past an end before they test for it."""


class Declined(Exception):
    """Why a node stays on the CPU, as a user reads it."""


@dataclass(frozen=True)
class Shader:
    positions: tuple[str, ...]
    """The parameters after the buffers, which tell a thread where it is."""
    body: tuple[str, ...]
    pointers: Mapping[Value, str]
    """The type of each operand. Number i is called p{i}."""
    written: tuple[Value, ...]
    groups: tuple[Index, Index, Index]
    """Where one of them comes to zero or less, the shader is not dispatched."""
    threads: tuple[int, int, int]
    terms: Index
    """About how many multiplications or elements a group works through."""
    kind: str
    """What runs the step, for people."""
    places: Mapping[Value, Hashable] = field(default_factory=dict)

    @cached_property
    def bindings(self) -> list[list[Value]]:
        """The operands of each buffer, any that is written first.

        The language forbids aliased buffers, so operands that lie in one place share one: equal
        constants, or a product and the residual that it overwrites.
        """
        sharing: dict[Hashable, list[Value]] = {}
        for value in self.pointers:
            place = self.places.get(value, value) if value.most_bytes else value
            sharing.setdefault(place, []).append(value)
        return [sorted(own, key=lambda v: v not in self.written) for own in sharing.values()]

    @cached_property
    def text(self) -> str:
        names = {value: f"p{number}" for number, value in enumerate(self.pointers)}
        parameters, copies = ["constant long *sizes [[buffer(0)]],"], []
        for number, (first, *others) in enumerate(self.bindings, 1):
            parameters.append(f"{self.pointers[first]}{names[first]} [[buffer({number})]],")
            for other in others:
                pointer = self.pointers[other]
                copies.append(f"{pointer}{names[other]} = ({pointer}){names[first]};")
        heading = [f"kernel void {NAME}(", *parameters, *self.positions]
        return indented([*heading, *copies, *self.body, "}"])

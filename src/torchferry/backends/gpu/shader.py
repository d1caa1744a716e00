"""One compute function, and how it is dispatched."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from torchferry.ir.index import Index, Size, Symbol
from torchferry.ir.nodes import Node
from torchferry.ir.value import Value

MOST_THREADS = 256
MOST_INDEX = 2**31 - 2**16
"""Shaders count in 32 bits, and may step a little past an end before they test for it."""


class Declined(Exception):
    """Why a node stays on the CPU, as a user reads it."""


@dataclass(frozen=True)
class Shader(ABC):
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

        Shading languages forbid aliased buffers, so operands that lie in one place share one: equal
        constants, or a matmul and the residual that it overwrites.
        """
        sharing: dict[Hashable, list[Value]] = {}
        for value in self.pointers:
            place = self.places.get(value, value) if value.most_bytes else value
            sharing.setdefault(place, []).append(value)
        return [sorted(own, key=lambda v: v not in self.written) for own in sharing.values()]

    @property
    @abstractmethod
    def text(self) -> str:
        """The function, in the back end's language. Shaders with equal texts are merged."""


ShaderMaker = Callable[[Node, Sequence[Symbol]], Iterable[Shader]]
"""What to dispatch for a node, in order. It raises Declined to leave the node to the CPU."""


def parts(count: Size, size: int) -> Index:
    return (Index.of(count) + (size - 1)) // size


def threads_for(count: int, most: int = MOST_THREADS) -> int:
    """The least power of two that gives each of so many things a thread."""
    return min(1 << max(count - 1, 0).bit_length(), most)


def countable(count: Index) -> Index:
    if count.most > MOST_INDEX:
        raise Declined("it could have over two billion elements, and shaders count in 32 bits")
    return count

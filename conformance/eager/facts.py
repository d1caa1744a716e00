"""What a call gave, in a form that needs no torch."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True)
class TensorFacts:
    values: NDArray[Any] | None
    """None where PyTorch leaves them open."""
    shape: tuple[int, ...]
    dtype: str
    is_contiguous: bool = False
    requires_grad: bool = False
    aliases: tuple[int, ...] = ()
    """The inputs with which it shares memory."""


@dataclass(frozen=True)
class Symbol:
    """A dtype, device, layout or memory format."""

    name: str


@dataclass(frozen=True)
class Raised:
    types: tuple[str, ...]
    """The exception's class, then its bases."""
    message: str
    trace: str = field(default="", compare=False, repr=False)

    @property
    def is_refusal(self) -> bool:
        return "NotImplementedError" in self.types and bool(self.message)

    def __str__(self) -> str:
        return f"{self.types[0]}: {' '.join(self.message.split())[:160]}"


@dataclass(frozen=True)
class Case:
    """One sample of one operator, with PyTorch's answers by aspect."""

    text: str
    call: bytes
    expected: dict[str, Any]
    exact: dict[str, Any]
    """The same in double precision, which shows how far PyTorch's own rounding goes."""
    is_random: bool = False


@dataclass(frozen=True)
class Recording:
    cases: list[Case]
    tolerances: dict[str, tuple[float, float]]
    """By dtype, the relative and absolute tolerance that op_db grants this operator."""

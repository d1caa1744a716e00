"""The operators that can be lowered."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from torchferry.ir.value import Value

Lowering = Callable[..., Value | Sequence[Value] | None]
"""Takes a Builder, then every argument in the operator's schema, in order."""

LOWERINGS: dict[str, Lowering] = {}

_Function = TypeVar("_Function", bound=Lowering)


class Refusal(Exception):
    """This use of an operator cannot be compiled; the message says why."""


def lowers(*overloads: str) -> Callable[[_Function], _Function]:
    """Register a lowering for ATen overloads, written as "relu" or "add.Tensor"."""

    def register(function: _Function) -> _Function:
        for overload in overloads:
            name = f"aten.{overload}" if "." in overload else f"aten.{overload}.default"
            assert name not in LOWERINGS, f"{name} is lowered twice"
            LOWERINGS[name] = function
        return function

    return register

"""The operators that can be lowered."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from torchferry.ir.value import Value

Lowering = Callable[..., Value | Sequence[Value] | None]
"""Takes a Builder, then every argument in the operator's schema, in order."""

LOWERINGS: dict[str, Lowering] = {}
SETS_SIZES: set[str] = set()
"""Those whose result's shape may depend on data. They work it out, and get no `Builder.results`."""

_Function = TypeVar("_Function", bound=Lowering)


class Refusal(Exception):
    """This use of an operator cannot be compiled; the message says why."""


def lowers(*overloads: str, sets_sizes: bool = False) -> Callable[[_Function], _Function]:
    """Register a lowering for ATen overloads, written as "relu" or "add.Tensor"."""

    def register(function: _Function) -> _Function:
        for overload in overloads:
            name = f"aten.{overload}" if "." in overload else f"aten.{overload}.default"
            assert name not in LOWERINGS, f"{name} is lowered twice"
            LOWERINGS[name] = function
            if sets_sizes:
                SETS_SIZES.add(name)
        return function

    return register

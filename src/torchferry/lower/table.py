"""The operators that can be lowered."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from torchferry.ir.value import Value

Lowering = Callable[..., Value | Sequence[Value] | None]
"""Takes a Builder, then every argument in the operator's schema, in order."""

LOWERINGS: dict[str, Lowering] = {}
SETS_SIZES: set[str] = set()
"""Those whose result's shape may depend on data. They work it out, and get no `Builder.results`."""
DECOMPOSITIONS: dict[str, Callable[..., Any] | None] = {}
"""Where capture is to depart from PyTorch's own decompositions. None keeps an operator whole."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Refusal(Exception):
    """This use of an operator cannot be compiled; the message says why."""


def qualified(overload: str) -> str:
    namespace, _, name = overload.rpartition("::")
    return f"{namespace or 'aten'}.{name if '.' in name else f'{name}.default'}"


def lowers(
    *overloads: str, sets_sizes: bool = False, keeps_whole: bool = False
) -> Callable[[_Function], _Function]:
    """Register a lowering for overloads, written as "relu", "add.Tensor" or "torchvision::nms"."""

    def register(function: _Function) -> _Function:
        for name in map(qualified, overloads):
            assert name not in LOWERINGS, f"{name} is lowered twice"
            LOWERINGS[name] = function
            if sets_sizes:
                SETS_SIZES.add(name)
            if keeps_whole:
                DECOMPOSITIONS[name] = None
        return function

    return register


def decomposes(*overloads: str) -> Callable[[_Function], _Function]:
    """Register a definition in other PyTorch operators. It may return NotImplemented."""

    def register(function: _Function) -> _Function:
        DECOMPOSITIONS.update(dict.fromkeys(map(qualified, overloads), function))
        return function

    return register

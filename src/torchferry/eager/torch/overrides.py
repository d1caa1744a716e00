"""The `__torch_function__` protocol, for functions written in Python."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from ._core import Tensor
from ._core.overriding import (
    handle_torch_function,
    has_torch_function,
    has_torch_function_unary,
    has_torch_function_variadic,
)
from ._missing import fallback

__all__ = [
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
    "is_tensor_like",
    "wrap_torch_function",
]

_Function = Callable[..., Any]


def is_tensor_like(inp: object) -> bool:
    return type(inp) is Tensor or hasattr(inp, "__torch_function__")


def wrap_torch_function(dispatcher: Callable[..., Iterable[Any]]) -> Callable[[Any], _Function]:
    def decorate(function: _Function) -> _Function:
        @functools.wraps(function)
        def overridable(*args: Any, **kwargs: Any) -> Any:
            relevant = tuple(dispatcher(*args, **kwargs))
            if has_torch_function(relevant):
                return handle_torch_function(overridable, relevant, *args, **kwargs)
            return function(*args, **kwargs)

        return overridable

    return decorate


__getattr__ = fallback(__name__)

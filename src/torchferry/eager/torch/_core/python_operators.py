"""Gives Tensor a symbol such as `+`, from the operator that it stands for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .table import DEFINITIONS, operator
from .tensor import Tensor, wrap

_OPERANDS = (Tensor, float, int, complex, np.number, np.bool_)


def python_operator(
    names: str,
    function: Callable[..., Tensor],
    in_place: Callable[..., Tensor] | None = None,
    *,
    reflects: bool = True,
) -> None:
    """`names` are as in "truediv div", for `__truediv__`, `__rtruediv__` and so on."""
    plain, structural = DEFINITIONS[function]

    def declined(other: Any) -> Any:
        if hasattr(type(other), "__torch_function__"):
            raise TypeError("an overrider")  # which the table then calls
        return NotImplemented

    def forward(self: Tensor, other: Any) -> Any:
        if isinstance(other, _OPERANDS):
            return plain(self, other)
        if names == "eq" and isinstance(other, np.ndarray):  # or Python would answer False
            return plain(self, wrap(other))
        return declined(other)

    def reflected(self: Tensor, other: Any) -> Any:
        if isinstance(other, _OPERANDS):
            return plain(other, self)
        if "truediv" in names and isinstance(other, np.ndarray):
            return self.reciprocal() * other
        return declined(other)

    def augmented(self: Tensor, other: Any) -> Any:
        assert in_place is not None
        return in_place(self, other) if isinstance(other, _OPERANDS) else declined(other)

    for name in names.split():
        operator(f"Tensor.__{name}__", structural=structural)(forward)
        if reflects:
            operator(f"Tensor.__r{name}__", structural=structural)(reflected)
        if in_place is not None:
            operator(f"Tensor.__i{name}__", structural=True)(augmented)

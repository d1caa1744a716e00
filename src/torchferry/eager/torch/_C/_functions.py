"""What `gradcheck` uses to see that a backward function accepts an absent gradient."""

from __future__ import annotations

from typing import Any

from .._core import Tensor
from ..autograd.function import Function


class _DropGradient(Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor) -> Any:
        return input.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> None:
        return None


class UndefinedGrad:
    def __call__(self, input: Tensor) -> Any:
        return _DropGradient.apply(input)

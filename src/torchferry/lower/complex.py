"""Complex tensors, as a real and an imaginary tensor, and the operators that take or give them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import fx

from torchferry.ir.dtype import DType
from torchferry.ir.index import Shape, as_shape
from torchferry.ir.scalar import Expr, apply, load, position, where
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder
from torchferry.lower.table import LOWERINGS, Refusal, qualified

COMPLEX_LOWERINGS: dict[str, Callable[..., Any]] = {}
"""Used where an argument or a result is complex. `Builder.results` then describes one part."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Complex:
    real: Value
    imag: Value

    @property
    def shape(self) -> Shape:
        return self.real.shape

    def each(self, change: Callable[[Value], Value]) -> Complex:
        return Complex(change(self.real), change(self.imag))


def lowers_complex(*overloads: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        COMPLEX_LOWERINGS.update(dict.fromkeys(map(qualified, overloads), function))
        return function

    return register


def is_complex(example: object) -> bool:
    if isinstance(example, fx.Node):
        return is_complex(example.meta.get("val"))
    if isinstance(example, list | tuple):
        return any(map(is_complex, example))
    return example.is_complex() if isinstance(example, torch.Tensor) else type(example) is complex


def lowering_for(node: fx.Node) -> Callable[..., Any]:
    name = str(node.target)
    # Branches and loops may read complex tensors from outside, as their bodies are lowered in turn.
    arguments = () if name in ("cond", "while_loop") else (*node.args, *node.kwargs.values())
    table = COMPLEX_LOWERINGS if is_complex([node, *arguments]) else LOWERINGS
    if name not in table:
        raise Refusal("it is not supported on complex tensors" if name in LOWERINGS else "")
    return table[name]


def interleaved_element(real: Expr, imag: Expr, at: Shape) -> Expr:
    return where(apply("eq", position(at[-1]), 0), real, imag)


@lowers_complex("view_as_real", "view_as_real_copy")
def interleaved(b: Builder, z: Complex) -> Value:
    return b.map(
        (*z.shape, 2),
        lambda at: interleaved_element(load(z.real, at[:-1]), load(z.imag, at[:-1]), at),
    )


@lowers_complex("view_as_complex", "view_as_complex_copy")
def from_interleaved(b: Builder, pairs: Value) -> Complex:
    def part(which: int) -> Value:
        return b.map(pairs.shape[:-1], lambda at: load(pairs, as_shape((*at, which))))

    return Complex(part(0), part(1))


def as_traced(b: Builder, result: Any, example: Any) -> Any:
    """Where PyTorch converts a complex result to a real type, do the same."""
    if not isinstance(result, Complex) or is_complex(example):
        return result
    if result.real.dtype == DType.bool:
        return b.map(result.shape, lambda at: load(result.real, at) | load(result.imag, at))
    return result.real

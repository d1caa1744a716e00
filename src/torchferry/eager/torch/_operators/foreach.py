"""The `_foreach_` functions, which apply an operator to each tensor of a list."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._core import DType, Tensor, number, operator
from .._core.table import NAMESPACES

Tensors = Sequence[Tensor]
_UNARY = (
    *("abs", "acos", "asin", "atan", "ceil", "cos", "cosh", "erf", "erfc", "exp", "expm1"),
    *("floor", "frac", "lgamma", "log", "log10", "log1p", "log2", "neg", "reciprocal", "round"),
    *("rsqrt", "sigmoid", "sign", "sin", "sinh", "sqrt", "tan", "tanh", "trunc"),
)
_OTHERS = "add", "sub", "mul", "div", "clamp_min", "clamp_max", "lerp"
_METHODS = {name: name for name in (*_UNARY, *_OTHERS)}
_METHODS |= {"maximum": "clamp_min", "minimum": "clamp_max"}


def _rows(*operands: Any) -> Iterator[tuple[Any, ...]]:
    """An operand that is no list serves every row."""
    counts = {len(each) for each in operands if isinstance(each, (list, tuple))}
    if not counts:
        raise TypeError("expected a tuple of Tensors")
    if len(counts) > 1:
        raise RuntimeError(f"Tensor lists must have the same number of tensors, got {counts}")
    (count,) = counts
    if not count:
        raise RuntimeError("Tensor list must have at least one tensor.")
    columns = [each if isinstance(each, (list, tuple)) else [each] * count for each in operands]
    return zip(*columns, strict=True)


def _register(name: str, apply: Callable[..., Tensors]) -> None:
    """An in-place form returns its list."""

    @operator(f"torch._foreach_{name}", structural=True)
    def foreach(self: Tensors, *args: Any, **kwargs: Any) -> Tensors:
        results = apply(self, *args, **kwargs)
        return self if name.endswith("_") else tuple(results)


def _mapping(method: str) -> Callable[..., Tensors]:
    def apply(*operands: Any, **options: Any) -> Tensors:
        named = [options.pop(key) for key in ("other", "scalar", "scalars") if key in options]
        return [getattr(x, method)(*rest, **options) for x, *rest in _rows(*operands, *named)]

    return apply


def _scaled(method: str) -> Callable[..., Tensors]:
    def apply(
        self: Tensors, tensor1: Tensors, tensor2: Tensors, value: Any = 1, scalars: Any = None
    ) -> Tensors:
        values = value if scalars is None else scalars
        values = values.tolist() if isinstance(values, Tensor) else values
        rows = _rows(self, tensor1, tensor2, values)
        return [getattr(x, method)(y, z, value=number(by)) for x, y, z, by in rows]

    return apply


for _suffix in "", "_":
    for _name, _method in _METHODS.items():
        _register(_name + _suffix, _mapping(_method + _suffix))
    for _name in "addcmul", "addcdiv":
        _register(_name + _suffix, _scaled(_name + _suffix))
for _name in "zero_", "pow_", "clone", "max":
    _register(_name, _mapping(_name))


@operator("torch._foreach_pow", structural=True)
def foreach_pow(self: Any, exponent: Any) -> Tensors:
    return tuple(NAMESPACES["torch"]["pow"](*row) for row in _rows(self, exponent))


@operator("torch._foreach_copy_", structural=True)
def foreach_copy_(self: Tensors, src: Tensors, non_blocking: bool = False) -> Tensors:
    for target, source in _rows(self, src):
        target.copy_(source)
    return self


@operator("torch._foreach_norm", structural=True)
def foreach_norm(self: Tensors, ord: float = 2, dtype: DType | None = None) -> Tensors:
    norm = NAMESPACES["linalg"]["vector_norm"]
    return tuple(norm(x, ord, dtype=dtype) for (x,) in _rows(self))

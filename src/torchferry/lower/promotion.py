"""Rounds the operands that PyTorch promotes to a half type, as the 0.1 in `half == 0.1`."""

from typing import Any

import torch
from torch import fx

from torchferry.halves import HALVES, is_half, operator_name
from torchferry.ir.dtype import DType
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, scalar
from torchferry.lower.types import stored_dtype_of

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "isin", "bucketize", "searchsorted")
_OPERANDS = {"cat": (0,), "where": (1, 2), **dict.fromkeys(_COMPARISONS, (0, 1))}
"""By position. Any other operator that promotes to a half type also computes in it."""


def _stand_in(example: Any) -> Any:
    if isinstance(example, torch.Tensor):
        return torch.empty([1][: example.dim()], dtype=example.dtype)
    return 1  # no number lifts a half tensor to a wider real type


def promoted(b: Builder, node: fx.Node, arguments: list[Any]) -> list[Any]:
    name = operator_name(node)
    if b.widens_halves or name not in _OPERANDS:
        return arguments
    examples: Any = fx.node.map_arg(node.args, lambda part: part.meta["val"])
    common = node.meta["val"].dtype
    if name in _COMPARISONS and any(map(is_half, examples[:2])):
        common = torch.result_type(*map(_stand_in, examples[:2]))
    if common not in HALVES:
        return arguments
    narrow = stored_dtype_of(torch.empty(0, dtype=common))

    def rounded(operand: Any, example: Any) -> Any:
        if isinstance(operand, list):
            return list(map(rounded, operand, example))
        if getattr(example, "dtype", None) == common:
            return operand
        if not isinstance(operand, Value):
            return b.map((), lambda _: scalar(operand, DType.float32).to(narrow).to(DType.float32))
        return b.converted(b.converted(operand, narrow), DType.float32)

    return [
        rounded(argument, examples[place]) if place in _OPERANDS[name] else argument
        for place, argument in enumerate(arguments)
    ]

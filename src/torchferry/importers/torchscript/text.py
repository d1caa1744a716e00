"""TorchScript's text. What only a run knows cannot be printed, and serves only in messages."""

import functools
from typing import Any

import torch

from torchferry.capture.compat.script import run_graph
from torchferry.errors import UnsupportedError

_ONLY_CARRY = frozenset(
    ("prim::ListConstruct", "aten::append", "prim::Print", "aten::warn", "aten::__is__",
     "aten::__isnot__", "aten::_assert_async", "aten::_assert_scalar")
)  # fmt: skip


class Incomplete(str):
    """Has a question mark in place of a tensor, a dynamic size or a number from data."""


@functools.cache
def _floats() -> Any:
    """TorchScript prints them in a way of its own: 2.0 is "2."."""
    return torch.jit.CompilationUnit("def printed(x: float):\n  return str(x)\n")


def printed(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return formatted(f"[{', '.join(['{}'] * len(value))}]", *value)
    if isinstance(value, float):
        return str(run_graph(_floats().printed.graph, value))
    return str(value) if value is None or isinstance(value, int) else Incomplete("?")


def formatted(template: str, *values: Any) -> str:
    first, *rest = template.split("{}")
    parts = list(map(printed, values))
    text = first + "".join(part + after for part, after in zip(parts, rest, strict=False))
    return Incomplete(text) if any(isinstance(part, Incomplete) for part in parts) else text


def _is_incomplete(value: Any) -> bool:
    if isinstance(value, list) and value and isinstance(value[0], str):
        return any(map(_is_incomplete, value))
    return isinstance(value, Incomplete)


def checked_result(kind: str, args: list[Any], result: Any) -> Any:
    """An operator's result, unless incomplete text has decided anything but more text."""
    if kind in _ONLY_CARRY or not any(map(_is_incomplete, args)):
        return result
    if isinstance(result, str):
        return Incomplete(result)
    raise UnsupportedError(
        "the script prints a tensor, a dynamic size or a number from data into text, and "
        f"{kind} then reads it; such text can serve only as a message"
    )

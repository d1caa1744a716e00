"""TorchScript's values while they are traced.

An int, float or bool is a Python number, a symbolic one if it comes from a dynamic size, and a
tensor with no dimensions if it comes from data.
"""

import collections
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

# TorchScript numbers these.
DTYPES = dict(enumerate(
    (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float16, torch.float32,
     torch.float64, torch.complex32, torch.complex64, torch.complex128, torch.bool)
)) | {15: torch.bfloat16}  # fmt: skip
MEMORY_FORMATS = dict(enumerate(
    (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)
))  # fmt: skip


@dataclass
class Boxed:
    """A tensor that holds one known number. The tracer computes with sizes in this form, and
    they must come out again as sizes and not as data."""

    number: Any
    dtype: torch.dtype
    tensor: torch.Tensor | None = None
    """Takes over once it has been written to or viewed."""


class ScriptObject(dict[str, Any]):
    """An object that the script made during this call, by attribute."""


def settled(value: Any) -> Any:
    return value.tensor if isinstance(value, Boxed) and value.tensor is not None else value


def dtype_of(number: Any) -> torch.dtype:
    if isinstance(number, torch.Tensor | Boxed):
        return number.dtype
    if isinstance(number, bool | torch.SymBool):
        return torch.bool
    return torch.int64 if isinstance(number, int | torch.SymInt) else torch.float64


def as_tensor(number: Any) -> torch.Tensor:
    if isinstance(number := settled(number), torch.Tensor):
        return number
    value = number.number if isinstance(number, Boxed) else number
    return torch.scalar_tensor(value, dtype=dtype_of(number))


def mapped(value: Any, function: Callable[[Any], Any]) -> Any:
    """A copy of the containers, with `function` applied to what they hold."""
    if isinstance(value, dict):
        return type(value)({key: mapped(item, function) for key, item in value.items()})
    if isinstance(value, list | tuple):
        items = [mapped(item, function) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return function(value)


def unboxed(value: Any) -> Any:
    return mapped(value, lambda leaf: as_tensor(leaf) if isinstance(leaf, Boxed) else leaf)


@functools.cache
def named_tuple(fields: tuple[str, ...]) -> Any:
    return collections.namedtuple("Result", fields)

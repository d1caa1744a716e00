"""Arrays of one dtype, for an input of another."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .errors import InputError
from .missing import refuse_missing
from .tensor import Tensor, view_of

_REALS = ("float", "bfloat", "int", "uint", "bool", "big-endian float", "big-endian int")


def converted(value: Any, entry: Mapping[str, Any]) -> Any:
    """For the input that `entry` describes. Only floats may be rounded, and only to float32."""
    dtype = entry["dtype"]
    if isinstance(value, (list, tuple, int, float)) and "float" in dtype:
        return value
    try:
        refuse_missing(value)
        if hasattr(value, "to_numpy"):  # a data frame, or one of its columns
            value = value.to_numpy()
        is_listed = isinstance(value, (list, tuple, float))
        _, found, shape, _, _ = view_of(value, "float64" if is_listed else dtype, entry["shape"])
        if found == dtype or not found.startswith(_REALS):
            return value
        if "float" in found and dtype == "float64":  # no loss, and far faster
            if hasattr(value, "astype"):
                return value.astype(dtype)
            if hasattr(value, "double"):
                return value.double()
        if not is_listed:
            value = (value if hasattr(value, "tolist") else memoryview(value)).tolist()
        numbers = [value]
        for _ in shape:
            numbers = [number for row in numbers for number in row]
        return _holding(numbers, shape, dtype, "float" in found and "float" in dtype)
    except (ValueError, NotImplementedError) as error:
        raise InputError(f"{entry['name']}: {str(error).removeprefix('data: ')}") from None


def _holding(numbers: list[Any], shape: tuple[int, ...], dtype: str, may_round: bool) -> Tensor:
    held = numbers if "float" in dtype else [int(x) if x % 1 == 0 else 0 for x in numbers]
    tensor = Tensor(held, shape, dtype)
    if not may_round and (kept := tensor.data.tolist()) != numbers:
        at = next(at for at, number in enumerate(numbers) if number != kept[at])
        raise ValueError(
            f"expected values that {dtype} holds exactly, got {numbers[at]} at flat index {at}"
        )
    return tensor

"""The types of elements, and Python's numbers to bytes and back."""

from __future__ import annotations

import array
import numbers
import struct
from itertools import chain
from typing import Any, NamedTuple

from .abi import MAX_RANK
from .missing import refuse_missing

LISTS = (list, tuple, range)


class DType(NamedTuple):
    format: str  # as in `struct`
    typestr: str  # as in NumPy's array interface
    size: int


DTYPES = {
    "float32": DType("f", "<f4", 4),
    "float64": DType("d", "<f8", 8),
    "int8": DType("b", "|i1", 1),
    "int16": DType("h", "<i2", 2),
    "int32": DType("i", "<i4", 4),
    "int64": DType("q", "<i8", 8),
    "uint8": DType("B", "|u1", 1),
    "bool": DType("?", "|b1", 1),
    # Few Pythons have buffers of these, and NumPy has no bfloat16, so they are seen as bits.
    "float16": DType("H", "<f2", 2),
    "bfloat16": DType("H", "", 2),
}


def numbers_in(data: memoryview[Any] | bytes, dtype: str) -> list[Any]:
    if dtype == "bfloat16":
        bits = numbers_in(data, "int16")
        return array.array("f", array.array("i", [each << 16 for each in bits]).tobytes()).tolist()
    code = "e" if dtype == "float16" else DTYPES[dtype].format
    return list(struct.unpack(f"<{memoryview(data).nbytes // DTYPES[dtype].size}{code}", data))


def flatten(value: object) -> tuple[list[Any], tuple[int, ...]]:
    shape: list[int] = []
    first = value
    while isinstance(first := _listed(first), LISTS):
        if len(shape) == MAX_RANK:
            raise ValueError(f"expected lists nested at most {MAX_RANK} deep")
        shape.append(len(first))
        first = first[0] if first else None
    level: list[Any] = [value]
    for axis, size in enumerate(shape):
        level = list(map(_listed, level))
        if not all(isinstance(row, LISTS) and len(row) == size for row in level):
            raise ValueError(f"ragged: expected every list along axis {axis} to have length {size}")
        level = list(chain.from_iterable(level))
    return level, tuple(shape)


def _listed(value: Any) -> Any:
    """A part of a list. A package's tensor there stands for its numbers."""
    if isinstance(value, (*LISTS, int, float)):
        return value
    refuse_missing(value)
    return value.tolist() if isinstance(getattr(value, "dtype", None), str) else value


def pack(elements: list[Any], dtype: str) -> bytes:
    real = "float" in dtype
    if not set(map(type, elements)) <= {float, int, bool}:
        elements = list(map(_listed, elements))
    for kind in dict.fromkeys(map(type, elements)):
        if issubclass(kind, LISTS):
            raise ValueError("ragged: expected a number, got a list beside one")
        if kind.__name__ in ("bool", "bool_") and kind is not bool:  # NumPy's is no Number
            elements = [bool(item) if type(item) is kind else item for item in elements]
        elif not issubclass(kind, numbers.Real if real else numbers.Integral):
            wanted = "numbers" if real else "booleans" if dtype == "bool" else "integers"
            raise ValueError(f"expected {wanted} ({dtype}), got {kind.__name__}")
    try:
        return _pack_in_range(elements, dtype)
    except (struct.error, OverflowError):
        index = next(index for index, item in enumerate(elements) if not _fits(item, dtype))
        item = elements[index]
        shown = "a huge integer" if isinstance(item, int) and item.bit_length() > 128 else item
        raise ValueError(
            f"expected values in the range of {dtype}, got {shown} at flat index {index}"
        ) from None


def _pack_in_range(elements: list[Any], dtype: str) -> bytes:
    if dtype == "bool" and not set(elements) <= {0, 1}:
        raise OverflowError
    # With an explicit byte order, `struct` refuses a float that would overflow to infinity.
    code = {"float16": "e", "bfloat16": "f"}.get(dtype, DTYPES[dtype].format)
    packed = struct.pack(f"<{len(elements)}{code}", *elements)
    if dtype == "bfloat16":
        return array.array("H", map(_bfloat16_bits, array.array("I", packed))).tobytes()
    return packed


def _bfloat16_bits(float_bits: int) -> int:
    if float_bits & 0x7FFFFFFF > 0x7F800000:
        return 0x7FC0
    rounded = (float_bits + 0x7FFF + (float_bits >> 16 & 1)) >> 16
    if rounded & 0x7FFF == 0x7F80 and float_bits & 0xFFFF:
        raise OverflowError
    return rounded


def _fits(item: object, dtype: str) -> bool:
    try:
        _pack_in_range([item], dtype)
    except (struct.error, OverflowError):
        return False
    return True

"""Which elements of a row-major array an index, or broadcasting, picks."""

# ruff: noqa: B905 (Python 3.9 has no strict zip)
from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

Shape = tuple[int, ...]


class Selection(NamedTuple):
    shape: Shape
    starts: list[int]
    run: int
    """How many neighbouring elements are taken from each start."""


def select(shape: Shape, key: object) -> Selection:
    """As PyTorch indexes, with at most one list of positions or of booleans."""
    parts = [_plain(part) for part in (key if isinstance(key, tuple) else (key,))]
    spare = len(shape) - sum(part is not None and part is not ... for part in parts)
    if spare < 0:
        raise IndexError(f"too many indices for the shape {list(shape)}")
    if parts.count(...) > 1 or sum(isinstance(part, list) for part in parts) > 1:
        raise IndexError("an index may hold only one ellipsis, and only one list or tensor")
    if ... in parts:
        at = parts.index(...)
        parts[at : at + 1] = [slice(None)] * spare
    sizes, starts, axis = [], [0], 0
    for part in parts:
        if part is None:
            sizes.append(1)
            continue
        positions, stride = _positions(part, shape[axis]), math.prod(shape[axis + 1 :])
        starts = [start + position * stride for start in starts for position in positions]
        sizes += [] if isinstance(part, int) else [len(positions)]
        axis += 1
    return Selection((*sizes, *shape[axis:]), starts, math.prod(shape[axis:]))


def _plain(part: Any) -> Any:
    if part is None or part is ... or isinstance(part, slice):
        return part
    part = part.tolist() if hasattr(part, "tolist") else part
    if isinstance(part, (list, tuple, range)):
        part = [each.tolist() if hasattr(each, "tolist") else each for each in part]
        if set(map(type, part)) in (set(), {int}, {bool}):
            return part
    elif not isinstance(part, bool) and hasattr(part, "__index__"):
        return operator.index(part)
    raise TypeError(
        "an index is an integer, a slice, ..., None, or integers or booleans along one axis"
    )


def _positions(part: int | slice | list[int], size: int) -> Sequence[int]:
    if isinstance(part, slice):
        return range(size)[part]
    listed = [part] if isinstance(part, int) else part
    if listed and isinstance(listed[0], bool):
        if len(listed) != size:
            raise IndexError(f"a mask of {len(listed)} does not fit an axis of {size}")
        return [at for at, is_kept in enumerate(listed) if is_kept]
    for position in listed:
        if not -size <= position < size:
            raise IndexError(f"index {position} is out of range for an axis of {size}")
    return [position % size for position in listed]


def common_shape(first: Shape, second: Shape) -> Shape:
    rank = max(len(first), len(second))
    pairs = list(zip(_padded(first, rank), _padded(second, rank)))
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        raise ValueError(f"the shapes {list(first)} and {list(second)} do not broadcast")
    return tuple(b if a == 1 else a for a, b in pairs)


def broadcast(elements: list[Any], shape: Shape, wanted: Shape) -> list[Any]:
    if 0 in wanted:
        return []
    run = 1
    for size, wanted_size in zip(_padded(shape, len(wanted))[::-1], wanted[::-1]):
        if size != wanted_size:
            runs = (elements[at : at + run] for at in range(0, len(elements), run))
            elements = [element for each in runs for element in each * wanted_size]
        run *= wanted_size
    return elements


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape

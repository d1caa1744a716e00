"""Tables as the initialisers of c/text_tables.h."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain

import numpy as np
from numpy.typing import NDArray

from torchferry.codegen.literals import c_bytes

Fields = dict[str, str | int]
"""A C structure's fields, by name."""


def column(numbers: Iterable[int]) -> str:
    words = np.fromiter(numbers, "<u4")
    width = max((int(words.max(initial=0)).bit_length() + 7) // 8, 1)
    data = words.view(np.uint8).reshape(-1, 4)[:, :width].tobytes()
    return f"{{{c_bytes(data + bytes(3))}, {len(words)}, {width}}}"


def optional(numbers: Iterable[int | None]) -> str:
    return column(0 if number is None else number + 1 for number in numbers)


def ranges(values: NDArray[np.uint8]) -> str:
    starts = np.concatenate([[0], np.flatnonzero(values[1:] != values[:-1]) + 1])
    return _together(starts, values[starts])


def maps(groups: Sequence[Mapping[int, int]]) -> str:
    pairs = [pair for group in groups if group for pair in sorted(group.items())]
    starts = accumulate(map(len, groups), initial=0)
    return _together(starts, (key for key, _ in pairs), (value for _, value in pairs))


def lists(items: Sequence[Sequence[int]]) -> str:
    return _together(accumulate(map(len, items), initial=0), chain.from_iterable(items))


def structure(kind: str, name: str, fields: Fields) -> str:
    lines = (
        f"    .{field} = {value if isinstance(value, str) else int(value)},\n"
        for field, value in fields.items()
    )
    return f"const {kind} {name} = {{\n{''.join(lines)}}};\n"


def _together(*columns: Iterable[int]) -> str:
    return "{" + ",\n    ".join(map(column, columns)) + "}"

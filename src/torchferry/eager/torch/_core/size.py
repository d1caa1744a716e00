from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import Any

_new, _item, _add = tuple.__new__, tuple.__getitem__, tuple.__add__


class Size(tuple[int, ...]):
    __module__ = "torch"
    __slots__ = ()

    def __new__(cls, sizes: Iterable[Any] = ()) -> Size:
        return sizes if type(sizes) is Size else _new(Size, map(operator.index, sizes))

    def __getitem__(self, index: Any) -> Any:
        return _new(Size, _item(self, index)) if type(index) is slice else _item(self, index)

    def __add__(self, other: Any) -> Size:
        if type(other) is Size:
            return _new(Size, _add(self, other))
        return Size(_add(self, other)) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        if not isinstance(other, tuple):
            return NotImplemented
        joined = _add(other, self)
        try:
            return Size(joined)
        except TypeError:
            return joined

    def __mul__(self, count: Any) -> Size:
        return _new(Size, tuple(self) * count)

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Size, (tuple(self),)

    def numel(self) -> int:
        return math.prod(self)

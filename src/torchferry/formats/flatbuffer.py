"""Reads the tables of a flatbuffer by field number, with every access checked."""

import struct
from dataclasses import dataclass
from typing import Any, Self

from torchferry.formats.image import Bytes


@dataclass(frozen=True)
class Table:
    """A read outside the data raises ValueError."""

    data: memoryview
    start: int

    @classmethod
    def root(cls, data: Bytes) -> Self:
        return cls(memoryview(data), 0)._follow(0)

    def read(self, code: str, position: int) -> Any:
        """The number at `position`, of the type that struct calls `code`."""
        return struct.unpack(f"<{code}", self._slice(position, struct.calcsize(f"<{code}")))[0]

    def number(self, field: int, code: str) -> Any:
        position = self._position(field)
        return self.read(code, position) if position else 0

    def table(self, field: int) -> Self:
        position = self._position(field)
        if not position:
            raise ValueError("a required field is missing")
        return self._follow(position)

    def raw(self, field: int, item_bytes: int = 1) -> memoryview:
        start, count = self._vector(field)
        return self._slice(start, count * item_bytes)

    def text(self, field: int) -> str:
        return str(self.raw(field), "utf-8")

    def numbers(self, field: int, code: str) -> list[Any]:
        data = self.raw(field, struct.calcsize(f"<{code}"))
        return [number for (number,) in struct.iter_unpack(f"<{code}", data)]

    def tables(self, field: int) -> list[Self]:
        start, count = self._vector(field)
        return [self._follow(start + 4 * index) for index in range(count)]

    def texts(self, field: int) -> list[str]:
        starts = (item.start for item in self.tables(field))
        return [str(self._slice(start + 4, self.read("I", start)), "utf-8") for start in starts]

    def _position(self, field: int) -> int:
        layout = self.start - self.read("i", self.start)
        slot = 4 + 2 * field
        offset: int = self.read("H", layout + slot) if slot < self.read("H", layout) else 0
        return offset and self.start + offset

    def _follow(self, position: int) -> Self:
        return type(self)(self.data, position + self.read("I", position))

    def _vector(self, field: int) -> tuple[int, int]:
        if not self._position(field):
            return 0, 0
        start = self.table(field).start
        return start + 4, self.read("I", start)

    def _slice(self, start: int, size: int) -> memoryview:
        if start < 0 or start + size > len(self.data):
            raise ValueError("it points past its own end, as a truncated download does")
        return self.data[start : start + size]

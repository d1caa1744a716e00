"""Lays out the weights: a header, then each distinct constant once, then the initial state."""

import hashlib
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

import numpy as np

from torchferry.ir.value import Array, Value
from torchferry.plan.arena import aligned
from torchferry.plan.checksum import checksum

MAGIC = b"TFERRYW\0"
FORMAT = 1
SEGMENT_ALIGNMENT = 1 << 16
"""A mapping starts at a multiple of this, as Windows demands."""
_LEAST_TABLE_BYTES = 1 << 20
_HEADER = struct.Struct("<8sQQ32s8x")


@dataclass(frozen=True)
class Segment:
    """A part of the weights that is mapped by itself."""

    start: int
    size: int


@dataclass(frozen=True)
class Weights:
    header: bytes
    """Magic, format, length, and a hash of every tensor's type, shape, layout and contents."""
    size: int
    segments: Sequence[Segment]
    places: Mapping[Value, tuple[int, int]]
    """A segment's number, and the offset in it."""
    state_start: int
    """In the last segment."""
    state_offsets: Mapping[str, int]
    state_bytes: int
    sums: tuple[int, int]
    """Over the whole file."""
    tables: Sequence[Segment]
    """The large constants of which a call may read little, such as an embedding."""


def bytes_of(data: Array) -> memoryview:
    return np.ascontiguousarray(data).reshape(-1).view(np.uint8).data


class _Writer:
    def __init__(self, file: BinaryIO, limit: int | None) -> None:
        self.file, self.limit = file, limit
        self.closed: list[Segment] = []
        self.start = 0

    @property
    def open(self) -> Segment:
        return Segment(self.start, self.file.tell() - self.start)

    def make_room(self, size: int) -> tuple[int, int]:
        if self.limit and self.open.size + size > self.limit:
            self.closed.append(self.open)
            self.file.write(bytes(-self.file.tell() % SEGMENT_ALIGNMENT))
            self.start = self.file.tell()
        return len(self.closed), self.open.size

    def append(self, contents: memoryview) -> tuple[int, int]:
        place = self.make_room(aligned(len(contents)))
        self.file.write(contents)
        self.file.write(bytes(aligned(len(contents)) - len(contents)))
        return place


def state_offsets(state: Mapping[str, Array]) -> dict[str, int]:
    """Where each tensor lies within the state."""
    starts = accumulate((aligned(data.nbytes) for data in state.values()), initial=0)
    return dict(zip(state, starts, strict=False))


def write_weights(
    path: Path,
    constants: Iterable[Value],
    state: Mapping[str, Array],
    limit: int | None = None,
    tables: Iterable[Value] = (),
) -> Weights:
    """A new segment begins where the last would grow past `limit` bytes."""
    identity = hashlib.sha256()
    places: dict[Value, tuple[int, int]] = {}
    by_contents: dict[bytes, tuple[int, int]] = {}
    with path.open("wb") as file:
        writer = _Writer(file, limit)
        file.write(bytes(_HEADER.size))
        for value in dict.fromkeys(constants):
            assert value.data is not None
            contents = bytes_of(value.data)
            digest = hashlib.sha256(contents).digest()
            if digest not in by_contents:
                by_contents[digest] = writer.append(contents)
            places[value] = by_contents[digest]
            identity.update(f"{value.signature} {value.layout}".encode() + digest)

        state_bytes = sum(aligned(data.nbytes) for data in state.values())
        _, state_start = writer.make_room(state_bytes)
        for data in state.values():
            writer.append(bytes_of(data))
            identity.update(bytes_of(data))
        size, segments = file.tell(), [*writer.closed, writer.open]
        for segment in segments[1:]:
            identity.update(f"segment {segment.start}".encode())
        header = _HEADER.pack(MAGIC, FORMAT, size, identity.digest())
        file.seek(0)
        file.write(header)
    large = {
        segments[places[value][0]].start + places[value][1]: value.most_bytes
        for value in tables
        if value.most_bytes >= _LEAST_TABLE_BYTES
    }
    return Weights(
        header,
        size,
        segments,
        places,
        state_start,
        state_offsets(state),
        state_bytes,
        checksum(path),
        [Segment(*one) for one in sorted(large.items())],
    )

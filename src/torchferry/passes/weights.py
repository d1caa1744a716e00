"""Lays out the weights: a header, then each distinct constant once, then the initial state."""

import hashlib
import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from torchferry.ir.value import Array, Value
from torchferry.passes.memory import aligned

MAGIC = b"TFERRYW\0"
FORMAT = 1
_HEADER = struct.Struct("<8sQQ32s8x")


@dataclass(frozen=True)
class Weights:
    header: bytes
    """Magic, format, length, and a hash of every tensor's type, shape, layout and contents."""
    size: int
    offsets: Mapping[Value, int]
    state_start: int
    state_offsets: Mapping[str, int]
    state_bytes: int


def _bytes_of(data: Array) -> memoryview:
    return np.ascontiguousarray(data).reshape(-1).view(np.uint8).data


def write_weights(path: Path, constants: Iterable[Value], state: Mapping[str, Array]) -> Weights:
    identity = hashlib.sha256()
    offsets: dict[Value, int] = {}
    by_contents: dict[bytes, int] = {}
    with path.open("wb") as file:

        def append(contents: memoryview) -> int:
            start = file.tell()
            file.write(contents)
            file.write(bytes(aligned(len(contents)) - len(contents)))
            return start

        file.write(bytes(_HEADER.size))
        for value in dict.fromkeys(constants):
            assert value.data is not None
            contents = _bytes_of(value.data)
            digest = hashlib.sha256(contents).digest()
            if digest not in by_contents:
                by_contents[digest] = append(contents)
            offsets[value] = by_contents[digest]
            identity.update(f"{value.signature} {value.layout}".encode() + digest)

        state_start, state_offsets = file.tell(), {}
        for name, data in state.items():
            state_offsets[name] = append(_bytes_of(data)) - state_start
            identity.update(_bytes_of(data))
        size = file.tell()
        header = _HEADER.pack(MAGIC, FORMAT, size, identity.digest())
        file.seek(0)
        file.write(header)
    return Weights(header, size, offsets, state_start, state_offsets, size - state_start)

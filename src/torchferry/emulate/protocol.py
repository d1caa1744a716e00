"""The request that c/driver.c reads, and the reply that it writes."""

import json
import math
import os
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchferry.errors import BackendError, BuildError, Error, InputError, UsageError
from torchferry.ir.dtype import DType

STARTED = struct.pack("<q", 0x74666472)
"""How every reply begins. Without it, the emulator never reached the driver."""

_NOT_LOADED = -1
_SESSION_ROOM = 4
_DESCRIBE, _RUN_SESSIONS, _CALL_BLOCKS = range(3)
_ERRORS = {1: InputError, 2: InputError, 3: UsageError, 6: BackendError}


@dataclass(frozen=True)
class Call:
    method: str
    inputs: Sequence[NDArray[Any]]
    """One that is column-major reaches the library so, with strides."""
    resets: bool = False
    """Whether the session is reset first."""
    switches_to: str = ""
    """A back end to switch to, after any reset."""
    may_fail: bool = False
    """If so, a call or a switch that is refused gives no outputs, and the next call follows."""
    forks: bool = False
    """Whether a forked child makes this call and the rest. Windows cannot, and under qemu it
    cannot start threads."""
    session: int = 0
    """Which of the model's sessions, from 0 to 3. Each opens when it is first needed."""

    def __post_init__(self) -> None:
        if not 0 <= self.session < _SESSION_ROOM:
            raise UsageError(f"session: expected 0 to {_SESSION_ROOM - 1}, got {self.session}")


@dataclass(frozen=True)
class Result:
    outputs: list[list[NDArray[Any]]]
    """Each call's outputs."""
    isa: str
    backend: str
    """The one in use after the last call."""
    notice: str | None
    """Why the session fell back to the CPU kernels, if it did."""
    runners_after: list[dict[str, list[int]]]
    """After each call, for each method, the tf_runner of each step as of its latest run."""
    usage: Any = None
    """What the stand-in noted, if the library ran against one."""

    @property
    def runners(self) -> dict[str, list[int]]:
        """Those after the last call."""
        return self.runners_after[-1] if self.runners_after else {}


@dataclass(frozen=True)
class Block:
    """A call of a library whose one function takes the address of some 64-bit words."""

    memory: bytes
    """The words, and then all that they point to."""
    pointers: Sequence[int]
    """Which of the words hold an offset into `memory`, to be made an address."""


@dataclass(frozen=True)
class BlockResult:
    address: int
    """Where the memory lay."""
    result: int
    memory: bytes


def description_request(library: str, name: str) -> bytes:
    return _text(library) + _text(f"{name}_api") + _words(_DESCRIBE)


def output_counts(reply: bytes) -> dict[str, int]:
    """How many outputs each method has, from the reply to a description request."""
    description = json.loads(bytes(_Reader(reply).blob()))
    entries = description["methods"] + description.get("procedures", [])
    return {entry["name"]: len(entry["outputs"]) for entry in entries}


def session_request(
    library: str,
    name: str,
    weights: str,
    threads: int,
    calls: Sequence[Call],
    counts: Mapping[str, int],
    backend: str = "",
    backend_library: str = "",
    weights_offset: int = 0,
    lends_weights: bool = False,
) -> bytes:
    parts = [_text(library), _text(f"{name}_api"), _words(_RUN_SESSIONS)]
    parts += [_text(weights), _words(weights_offset, lends_weights, threads)]
    parts += [_text(backend), _text(backend_library)]
    parts += [_words(len(counts)), *map(_text, counts), _words(len(calls))]
    for call in calls:
        parts += [_words(call.forks, call.session, call.resets, call.may_fail)]
        parts += [_text(call.switches_to)]
        # The library itself refuses a method that it does not have.
        parts += [_text(call.method), _words(len(call.inputs), counts.get(call.method, 0))]
        parts += [_input(call.method, index, array) for index, array in enumerate(call.inputs)]
    return b"".join(parts)


def session_result(reply: bytes, calls: Sequence[Call], counts: Mapping[str, int]) -> Result:
    reader = _Reader(reply)
    reader.check_status()  # of opening the model
    reader.check_status()  # of opening the session
    isa = reader.text()
    outputs, runners = [], []
    for call in calls:
        reader.check_status()  # of opening its session
        has_run = reader.check_status(call.may_fail)
        outputs.append([reader.array() for _ in range(counts[call.method] if has_run else 0)])
        steps = {method: list(reader.blob()) for method in counts}
        runners.append({method: own for method, own in steps.items() if own})
    backend, notice = reader.text(), reader.text()
    return Result(outputs, isa, backend, notice or None, runners)


def blocks_request(library: str, name: str, blocks: Sequence[Block]) -> bytes:
    parts = [_text(library), _text(f"{name}_api"), _words(_CALL_BLOCKS, len(blocks))]
    parts += [_blob(one.memory) + _words(len(one.pointers), *one.pointers) for one in blocks]
    return b"".join(parts)


def block_results(reply: bytes, count: int) -> list[BlockResult]:
    reader, results = _Reader(reply), []
    for _ in range(count):
        reader.check_status()
        results.append(BlockResult(reader.word(), reader.word(), bytes(reader.blob())))
    return results


def _words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}q", *values)


def _blob(data: bytes) -> bytes:
    return _words(len(data)) + data + bytes(-len(data) % 8)


def _text(text: str) -> bytes:
    return _blob(os.fsencode(text) + b"\0")


def _input(method: str, index: int, array: NDArray[Any]) -> bytes:
    name, known = array.dtype.name, DType.__members__
    if name not in known:
        raise InputError(f"input {index} of {method} is {name}, not one of {', '.join(known)}")
    native = array.astype(known[name].numpy, copy=False)  # in this machine's byte order
    strides = _words(1) + _blob(_words(*native.strides)) if np.isfortran(native) else _words(0)
    data = native.tobytes("A")
    return _words(known[name].value, array.ndim, *array.shape) + strides + _blob(data)


class _Reader:
    """Takes a reply apart, from the status of loading the library on."""

    def __init__(self, reply: bytes) -> None:
        self._rest = memoryview(reply)[len(STARTED) :]
        self.check_status()

    def word(self) -> int:
        return int.from_bytes(self._take(8), "little", signed=True)

    def blob(self) -> memoryview:
        size = self.word()
        return self._take(size + -size % 8)[:size]

    def text(self) -> str:
        return bytes(self.blob()).decode(errors="replace")

    def array(self) -> NDArray[Any]:
        dtype = DType(self.word()).numpy
        shape = np.frombuffer(self.blob(), np.int64).tolist()
        # An output whose size depends on the data fills only the start of its buffer.
        return np.frombuffer(self.blob(), dtype, math.prod(shape)).reshape(shape).copy()

    def check_status(self, may_fail: bool = False) -> bool:
        status = self.word()
        if status == _NOT_LOADED:
            raise BuildError(f"the library cannot be loaded: {self.text()}")
        message = self.text() if status else ""
        if status and not may_fail:
            raise _ERRORS.get(status, Error)(message)
        return not status

    def _take(self, size: int) -> memoryview:
        if size > len(self._rest):
            raise BuildError("the library ended its process before it had answered")
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken

"""Runs programs.py and pickles every native call. A script, for a Python whose torch is ours."""

import ctypes
import importlib
import pickle
import runpy
import struct
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

_ALIGNMENT = 64
_FILLER = 0x7B
"""It makes a huge float, so that an output which is left unwritten cannot pass for a result."""


class _Recorder:
    """Takes the place of the library's function, and is shown each array before the call."""

    def __init__(self, api: Callable[[bytes], int]) -> None:
        self.calls: list[dict[str, Any]] = []
        self._api = api
        self._arrays: list[Any] = []

    def address(self, array: Any) -> int:
        self._arrays.append(array)
        return int(array.ctypes.data)

    def call(self, entry: tuple[int, Any, list[tuple[int, Any]]], block: bytes) -> int:
        number, _, parameters = entry
        words = list(struct.unpack(f"<{len(block) // 8}q", block))
        given = [place for place, _ in parameters if words[2 + place]]
        arrays, self._arrays = dict(zip(given, self._arrays, strict=True)), []
        spans, size = _lay_out(arrays, len(block))
        views = {}
        for place, array in arrays.items():
            address = array.ctypes.data
            start, _, offset = next(span for span in spans if span[0] <= address <= span[1])
            words[2 + place] = offset + address - start
            views[place] = array.shape, array.dtype, words[2 + place], array.strides

        def snapshot() -> bytes:
            memory = bytearray([_FILLER]) * size
            struct.pack_into(f"<{len(words)}q", memory, 0, *words)
            for start, end, offset in spans:
                memory[offset : offset + end - start] = ctypes.string_at(start, end - start)
            return bytes(memory)

        before, result = snapshot(), self._api(block)
        call = {"number": number, "views": views, "result": result}
        self.calls.append({**call, "before": before, "after": snapshot()})
        return result


def _lay_out(arrays: Mapping[int, Any], size: int) -> tuple[list[tuple[int, int, int]], int]:
    """Each stretch of memory with its offset in the copy, and the copy's size.

    Arrays that overlap still do, each keeps its alignment, and gaps show a write beyond an end.
    """
    merged: list[list[int]] = []
    bounds = (byte_bounds(x) if x.size else (x.ctypes.data,) * 2 for x in arrays.values())
    for start, end in sorted(bounds):
        if merged and start <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    spans = []
    for start, end in merged:
        offset = size + _ALIGNMENT + (start - size) % _ALIGNMENT
        spans.append((start, end, offset))
        size = offset + end - start
    return spans, size + _ALIGNMENT


def _filled(allocate: Callable[..., Any]) -> Callable[..., Any]:
    def allocate_filled(*args: Any, **kwargs: Any) -> Any:
        array = allocate(*args, **kwargs)
        if not array.dtype.hasobject:
            ctypes.memset(array.ctypes.data, _FILLER, array.nbytes)
        return array

    return allocate_filled


def _call_the_rest(call: Callable[..., int]) -> None:
    """What no operator calls, most of it the other precision of something that one does."""
    x = np.linspace(-0.9, 0.9, 19, dtype=np.float32)
    call("address_of", x)
    call("pointwise_number_float64", np.frombuffer(b"tanh\0", np.uint8))
    for function in ("erf", "erfc", "erfinv", "lgamma"):
        call(f"map_{function}_float32", np.empty_like(x), x.size, x)
    twister = np.zeros((), importlib.import_module("torch._generator")._TWISTER)
    call("seed_twister", twister, 1)
    call("draw_geometric_float32", twister, np.empty_like(x), x.size, 0.3)


def main() -> None:
    vars(np).update(empty=_filled(np.empty), empty_like=_filled(np.empty_like))
    native: Any = importlib.import_module("torch._native")
    native.get_num_threads()  # loads the library
    recorder = _Recorder(native._api)
    by_number = {entry[0]: entry for entry in native._entries.values()}
    native._address, native._header_size = recorder.address, 0
    native._api = lambda block: recorder.call(by_number[struct.unpack_from("<q", block)[0]], block)

    programs = runpy.run_path(str(Path(__file__).with_name("programs.py")))
    _call_the_rest(native.call)
    for is_portable in (0, 1):
        native.call("set_portable", is_portable)
        native.call("forget_threads")
        native.set_num_threads(2 - is_portable)
        programs["run_all"]()
    Path(sys.argv[1]).write_bytes(pickle.dumps(recorder.calls))


if __name__ == "__main__":
    main()

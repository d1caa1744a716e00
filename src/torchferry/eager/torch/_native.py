"""Calls into the native library, which is loaded by the first of them."""

from __future__ import annotations

import os
import struct
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from torchferry.bindings.python import places as _places
else:
    from . import _places

_FILE = "torch_kernels_torchferry.dll" if os.name == "nt" else "libtorch_kernels_torchferry.so"
_OUT_OF_MEMORY = -(2**63)
_NUMBER_FORMATS = {"integer": "q", "unsigned": "Q", "real": "d"}

# The entry's number, what packs its words, and the place and dtype of each array.
_Entry = tuple[int, Callable[..., bytes], list[tuple[int, "np.dtype[Any] | None"]]]
_entries: dict[str, _Entry] = {}
_api: Callable[[bytes], int]
_address: Callable[[Any], int]
_header_size: int
_loading = threading.Lock()


def call(name: str, *arguments: Any) -> int:
    """Run an entry. Arrays are checked for their dtype only: sizes and strides are the caller's."""
    if not _entries:
        _load()
    number, pack, arrays = _entries[name]
    words = [*arguments]
    for place, dtype in arrays:
        array = words[place]
        if array is None:
            words[place] = 0
        elif isinstance(array, np.ndarray) and (dtype is None or array.dtype == dtype):
            words[place] = _address(array)
        else:
            found = getattr(array, "dtype", type(array).__name__)
            raise TypeError(f"{name}: argument {place} must be an array of {dtype}, not {found}")
    result = _api(pack(number, _header_size, *words))
    if result == _OUT_OF_MEMORY:
        raise MemoryError(f"{name}: not enough memory")
    return result


def get_num_threads() -> int:
    return call("set_threads", 0)


def set_num_threads(count: int, /) -> None:
    if isinstance(count, bool) or not isinstance(count, (int, np.integer)):
        raise RuntimeError(f"set_num_threads expects an int, but got {type(count).__name__}")
    if count <= 0:
        raise RuntimeError("set_num_threads expects a positive integer")
    call("set_threads", count)


def _load() -> None:
    global _api, _address, _header_size
    import ctypes

    with _loading:
        if _entries:
            return
        function = _open_library().torch_kernels_api
        function.restype = ctypes.c_int64
        _api = function
        lines = ctypes.string_at(_api(bytes(16))).decode().splitlines()
        rows = enumerate(map(str.split, lines), 1)
        entries = {name: _entry(number, kinds) for number, (name, *kinds) in rows}
        _address, _header_size = _addressing(entries["address_of"])
        number, pack, _ = entries["set_threads"]
        _api(pack(number, 0, _threads_in_environment()))
        _entries.update(entries)
    _keep_freed_memory()


def _keep_freed_memory() -> None:
    """glibc keeps twice the largest block yet freed, up to 64 MB, and gives the rest back. Without
    this untouched block, a loop can spend most of its time faulting the same pages in again."""
    if sys.platform == "linux":
        np.empty(31 << 20, np.uint8)


def _open_library() -> Any:
    import ctypes

    tried: list[str] = []
    for path in _places.library_paths(os.path.dirname(__file__), _FILE, tried):
        try:
            return ctypes.CDLL(path)
        except OSError as error:
            tried.append(str(error) if str(error).startswith(path) else f"{path}: {error}")
    raise OSError("\n  ".join(["cannot load torch's native library. Tried:", *tried]))


def _entry(number: int, kinds: list[str]) -> _Entry:
    layout = struct.Struct("<qq" + "".join(_NUMBER_FORMATS.get(kind, "Q") for kind in kinds))
    arrays = [
        (place, None if kind == "any" else np.dtype(kind))
        for place, kind in enumerate(kinds)
        if kind not in _NUMBER_FORMATS
    ]
    return number, layout.pack, arrays


def _addressing(address_of: _Entry) -> tuple[Callable[[Any], int], int]:
    """Asking NumPy for an address costs more than a whole call, so the library reads it itself."""
    number, pack, _ = address_of
    probe, size = np.empty(2)[1:], object.__basicsize__
    is_cpython = sys.implementation.name == "cpython"
    if is_cpython and _api(pack(number, size, id(probe))) % 2**64 == probe.ctypes.data:
        return id, size
    return lambda array: array.ctypes.data, 0


def _threads_in_environment() -> int:
    first = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(first), sys.maxsize) if first.isdecimal() else 0


def _forget_threads() -> None:
    global _loading
    _loading = threading.Lock()
    if _entries:
        call("forget_threads")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)

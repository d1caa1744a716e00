"""The constants, structures and failures of torchferry.h.

This file ships in every wheel: it keeps to the standard library of Python 3.9.
"""

from __future__ import annotations

import _ctypes
import ctypes
import operator
import os
from collections.abc import Callable
from ctypes import CFUNCTYPE, c_char_p, c_int32, c_int64, c_uint32, c_uint64, c_void_p
from typing import Any

from .elements import MAX_RANK

ABI_VERSION = 1
MAX_THREADS = 256
BAD_ARGUMENT, BAD_VALUE, BAD_WEIGHTS, NO_RESOURCES, CANCELLED, NO_BACKEND = 1, 2, 3, 4, 5, 6
UNFINISHED = 7
NOT_RUN, RAN_ON_CPU, RAN_ON_BACKEND = 0, 1, 2
WEIGHTS_PATH = 1
SESSION_PORTABLE, SESSION_CPU = 1, 2


class Error(Exception):
    """A model cannot be loaded or run. `status` is the tf_status of the C interface."""

    def __init__(self, message: str, status: int = BAD_ARGUMENT) -> None:
        super().__init__(message)
        self.status = status


class InputError(Error, ValueError):
    """An argument does not fit the model's signature. The session stays usable."""


class ArgumentsError(InputError, TypeError):
    """A call has too few, too many or unknown arguments."""


class CInput(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", c_void_p),
        ("strides", c_void_p),
    )


class COutput(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("bytes", c_uint64),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", c_int64 * MAX_RANK),
    )


class CWeights(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("kind", c_int32),
        ("path", c_char_p),
        ("memory", c_void_p),
        ("descriptor", c_int64),
        ("offset", c_uint64),
        ("length", c_uint64),
    )


class CSessionOptions(ctypes.Structure):
    _fields_ = (("size", c_uint32), ("threads", c_int32), ("flags", c_uint32))


Message = ctypes.c_char * 1024


class Ticket(ctypes.Structure):
    _fields_ = (
        ("value", Message),  # as a Message names its text
        ("is_unwanted", c_uint32),
        ("is_patient", c_uint32),
        ("private", c_uint32 * 3),
    )


_CALL = (c_char_p, c_void_p, c_int32, c_void_p, c_int32, c_void_p)
# In the order of tf_api. A call through CFUNCTYPE releases the GIL.
_FUNCTIONS = {
    "describe": CFUNCTYPE(c_char_p),
    "model_open": CFUNCTYPE(c_int32, c_void_p, c_void_p, c_void_p),
    "model_close": CFUNCTYPE(None, c_void_p),
    "session_open": CFUNCTYPE(c_int32, c_void_p, c_void_p, c_void_p, c_void_p),
    "session_close": CFUNCTYPE(None, c_void_p),
    "session_reset": CFUNCTYPE(None, c_void_p),
    "session_isa": CFUNCTYPE(c_char_p, c_void_p),
    "measure": CFUNCTYPE(c_int32, *_CALL),
    "run": CFUNCTYPE(c_int32, c_void_p, *_CALL),
    "session_observe": CFUNCTYPE(None, c_void_p, c_void_p, c_void_p),
    "session_cancel_when": CFUNCTYPE(None, c_void_p, c_void_p, c_void_p),
    "session_cancel": CFUNCTYPE(None, c_void_p),
    "session_progress": CFUNCTYPE(ctypes.c_double, c_void_p),
    "session_use_backend": CFUNCTYPE(c_int32, c_void_p, c_char_p, c_char_p, c_void_p),
    "session_backend": CFUNCTYPE(c_char_p, c_void_p, c_void_p),
    "session_runners": CFUNCTYPE(c_int32, c_void_p, c_char_p, c_void_p, c_int32),
    "run_slice": CFUNCTYPE(c_int32, c_void_p, *_CALL),
}


class Api(ctypes.Structure):
    _fields_ = (("version", c_uint32), ("size", c_uint32), *_FUNCTIONS.items())


def failure(status: int, message: ctypes.Array[ctypes.c_char] | Ticket) -> Error:
    kind = InputError if status in (BAD_ARGUMENT, BAD_VALUE) else Error
    return kind(message.value.decode(errors="replace"), status)


def whole_number(name: str, value: Any, limit: int) -> int:
    """Check a range here, because ctypes wraps integers around in silence."""
    if not hasattr(value, "__index__") or not 0 <= operator.index(value) <= limit:
        raise InputError(f"{name}: expected an integer from 0 to {limit}, got {value!r}")
    return operator.index(value)


def c_path(name: str, path: Any) -> bytes:
    if not isinstance(path, (str, bytes, os.PathLike)) or b"\0" in os.fsencode(path):
        raise InputError(f"{name}: expected a path with no null character, got {path!r}")
    return os.fsencode(path)


class Image:
    """A library in memory. It is unloaded when the last of its users lets go.

    They are counted here, because in a garbage cycle Python finalizes objects in any order.
    """

    def __init__(self, path: str) -> None:
        self.library = ctypes.CDLL(path)
        self._users: set[int] = set()
        self._unloads = [getattr(_ctypes, "FreeLibrary" if os.name == "nt" else "dlclose", None)]

    def retain(self, user: object) -> None:
        self._users.add(id(user))

    def release(self, user: object) -> None:
        self._users.discard(id(user))
        try:
            unload = None if self._users else self._unloads.pop()
        except IndexError:  # another thread was as quick
            return
        if unload:
            unload(self.library._handle)


class Handle(c_void_p):
    """A C object that is closed with its last reference.

    A running C call holds its arguments, so dropping a handle is safe from any thread, signal
    handler or finalizer, and needs no lock.
    """

    def __init__(self, image: Image, close: Callable[[int], None], parent: object = None) -> None:
        self._image, self._close, self._parent = image, close, parent
        image.retain(self)

    def __del__(self) -> None:
        address, self.value = self.value, None  # another finalizer may still come across it
        if address:
            self._close(address)
        self._image.release(self)

"""Loaded libraries and their C objects, which are freed with their last reference."""

from __future__ import annotations

import _ctypes
import ctypes
import os
from collections.abc import Callable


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


class Handle(ctypes.c_void_p):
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

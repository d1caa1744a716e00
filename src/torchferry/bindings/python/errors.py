"""The exceptions, and the checks of arguments that ctypes would not make."""

from __future__ import annotations

import operator
import os
from typing import Any

from . import abi


class Error(Exception):
    """A model cannot be loaded or run. `status` is the tf_status of the C interface."""

    def __init__(self, message: str, status: int = abi.BAD_ARGUMENT) -> None:
        super().__init__(message)
        self.status = status


class InputError(Error, ValueError):
    """An argument does not fit the model's signature. The session stays usable."""


class ArgumentsError(InputError, TypeError):
    """A call has too few, too many or unknown arguments."""


def failure(status: int, error: abi.tf_error) -> Error:
    kind = InputError if status in (abi.BAD_ARGUMENT, abi.BAD_VALUE) else Error
    return kind(error.message.decode(errors="replace"), status)


def whole_number(name: str, value: Any, limit: int) -> int:
    """Check a range here, because ctypes wraps integers around in silence."""
    if not hasattr(value, "__index__") or not 0 <= operator.index(value) <= limit:
        raise InputError(f"{name}: expected an integer from 0 to {limit}, got {value!r}")
    return operator.index(value)


def c_path(name: str, path: Any) -> bytes:
    if not isinstance(path, (str, bytes, os.PathLike)) or b"\0" in os.fsencode(path):
        raise InputError(f"{name}: expected a path with no null character, got {path!r}")
    return os.fsencode(path)

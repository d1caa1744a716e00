"""The top level's switches and assertions, none of which touches a tensor's elements."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

from ._core import Tensor, check_placement
from ._core.placement import CPU, device

# Every operator is deterministic and of full precision, whatever these say.
_deterministic = _warn_only = False
_matmul_precision = "highest"
_has_fast_path = True


class OutOfMemoryError(RuntimeError):
    """Only accelerators raise it, but programs name it in `except`."""

    __module__ = "torch"


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    global _deterministic, _warn_only
    _deterministic, _warn_only = bool(mode), warn_only


def are_deterministic_algorithms_enabled() -> bool:
    return _deterministic


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    return _warn_only


def get_deterministic_debug_mode() -> int:
    return 0 if not _deterministic else 1 if _warn_only else 2


def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    level = {"default": 0, "warn": 1, "error": 2}.get(str(debug_mode), debug_mode)
    if level not in (0, 1, 2):
        raise RuntimeError(f"invalid value of debug_mode: {debug_mode!r}")
    use_deterministic_algorithms(level != 0, warn_only=level == 1)


def set_flush_denormal(mode: bool) -> bool:
    """As in PyTorch, the answer is whether flushing is supported."""
    return False


def set_float32_matmul_precision(precision: str) -> None:
    global _matmul_precision
    if precision in ("highest", "high", "medium"):
        _matmul_precision = precision
    else:
        warnings.warn(f"{precision} is not one of 'highest', 'high', or 'medium'", stacklevel=2)


def get_float32_matmul_precision() -> str:
    return _matmul_precision


def set_fastpath_enabled(value: bool) -> None:
    global _has_fast_path
    _has_fast_path = value


def get_fastpath_enabled() -> bool:
    return _has_fast_path


def get_default_device() -> device:
    return CPU


def set_default_device(device: object) -> None:
    check_placement(device)


def get_num_interop_threads() -> int:
    return 1


def set_num_interop_threads(count: int, /) -> None:
    if count < 1:
        raise RuntimeError("set_num_interop_threads expects a positive integer")
    if count > 1:
        raise NotImplementedError("more than one inter-op thread")


def is_tensor(obj: object, /) -> bool:
    return isinstance(obj, Tensor)


def typename(obj: Any, /) -> str:
    if isinstance(obj, Tensor):
        return str(obj.type())
    module = getattr(obj, "__module__", None)
    name = getattr(obj, "__qualname__", type(obj).__qualname__)
    return name if module in (None, "builtins") else f"{module}.{name}"


def _check_with(
    error_type: type[Exception], cond: bool, message: Callable[[], str] | None = None
) -> None:
    if not cond:
        raise error_type(message() if message else "Expected cond to be True, but got False.")


_check = functools.partial(_check_with, RuntimeError)
_check_index = functools.partial(_check_with, IndexError)
_check_type = functools.partial(_check_with, TypeError)
_check_value = functools.partial(_check_with, ValueError)
_check_not_implemented = functools.partial(_check_with, NotImplementedError)


def _assert(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _is_functional_tensor(tensor: Tensor) -> bool:
    return False


def _has_compatible_shallow_copy_type(input: Tensor, from_: Tensor) -> bool:
    return True

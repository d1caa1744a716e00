"""TorchScript's markers, which PyTorch's own Python files carry."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Final

from ._missing import fallback
from ._stand_ins import unchanged

__all__ = ["Final"]

export = unused = _overload = _overload_method = _copy_to_script_wrapper = unchanged


def ignore(drop: Any = False, **options: object) -> Any:
    return unchanged if isinstance(drop, bool) else drop


def is_scripting() -> bool:
    return False


class _BroadcastingList:
    def __getitem__(self, element: object) -> Any:
        return Any


BroadcastingList1 = BroadcastingList2 = BroadcastingList3 = _BroadcastingList()


def boolean_dispatch(
    arg_name: str,
    arg_index: int,
    default: bool,
    if_true: Callable[..., Any],
    if_false: Callable[..., Any],
    module_name: str,
    func_name: str,
) -> Callable[..., Any]:
    @functools.wraps(if_true, assigned=("__doc__",), updated=())
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        flag = args[arg_index] if arg_index < len(args) else kwargs.get(arg_name, default)
        return (if_true if flag else if_false)(*args, **kwargs)

    dispatch.__module__ = module_name
    dispatch.__name__ = dispatch.__qualname__ = func_name
    return dispatch


__getattr__ = fallback(__name__)

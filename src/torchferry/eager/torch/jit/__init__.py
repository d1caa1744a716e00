"""There is no TorchScript: what is scripted or traced stays as it is, and runs eagerly."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, TypeVar

from .._jit_internal import Final, _overload, _overload_method, export, ignore, is_scripting, unused
from .._missing import fallback
from .._stand_ins import unchanged

__all__ = [
    "Final",
    "TracerWarning",
    "_overload",
    "_overload_method",
    "annotate",
    "export",
    "ignore",
    "is_scripting",
    "is_tracing",
    "optimized_execution",
    "script",
    "script_if_tracing",
    "trace",
    "trace_module",
    "unused",
]

_T = TypeVar("_T")
script_if_tracing = _script_if_tracing = interface = unchanged
optimized_execution = nullcontext


class TracerWarning(Warning):
    pass


def script(obj: _T, *args: object, **options: object) -> _T:
    return obj


def trace(func: _T, example_inputs: object = None, *args: object, **options: object) -> _T:
    if not callable(func):
        raise TypeError(f"torch.jit.trace needs a function or a module, not {type(func).__name__}")
    return func


def trace_module(mod: _T, inputs: Mapping[str, object], *args: object, **options: object) -> _T:
    return mod


def is_tracing() -> bool:
    return False


def annotate(the_type: Any, the_value: _T) -> _T:
    return the_value


__getattr__ = fallback(__name__)

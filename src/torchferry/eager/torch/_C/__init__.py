"""The few names of PyTorch's extension module that its Python files use."""

from __future__ import annotations

import types
from collections.abc import Sequence
from typing import Any, TypeVar

from .. import _VF as _VariableFunctions
from .._core import Size, Tensor, broadcast_shapes
from .._core.overriding import DisableTorchFunction
from .._core.overriding import has_torch_function as _has_torch_function
from .._core.tensor import disabled_torch_function as _disabled_torch_function_impl
from .._generator import Generator, default_generator
from .._missing import fallback
from .._operators.linalg.checks import _LinAlgError as _LinAlgError

__all__ = [
    "Generator",
    "_VariableFunctions",
    "_disabled_torch_function_impl",
    "_has_torch_function",
    "default_generator",
]

_T = TypeVar("_T")
TensorBase = _TensorBase = Tensor
_TensorMeta = type(Tensor)
DisableTorchFunctionSubclass = DisableTorchFunction
_DisableFuncTorch = object


def _add_docstr(obj: _T, doc: str) -> _T:
    if isinstance(obj, types.FunctionType):
        obj.__doc__ = doc
    return obj


def _get_tracing_state() -> None:
    return None


def _log_api_usage_once(event: str) -> None:
    pass


def _get_default_device() -> str:
    return "cpu"


def _get_privateuse1_backend_name() -> str:
    return "privateuseone"


def _is_any_autocast_enabled() -> bool:
    return False


def _infer_size(first: Sequence[int], second: Sequence[int]) -> Size:
    return Size(broadcast_shapes(first, second))


def _group_tensors_by_device_and_dtype(
    lists: Sequence[Sequence[Tensor | None]], with_indices: bool
) -> dict[tuple[Any, Any], tuple[list[list[Tensor | None]], list[int]]]:
    """By the first list's dtypes. An empty list stays empty in every group."""
    if not lists or not lists[0] or any(len(each) not in (0, len(lists[0])) for each in lists):
        raise RuntimeError("Expected lists of tensors of one length, of which the first has some")
    groups: dict[tuple[Any, Any], tuple[list[list[Tensor | None]], list[int]]] = {}
    for index, first in enumerate(lists[0]):
        if first is None:
            raise RuntimeError("Tensors of the first list of nested Tensor lists must be defined")
        key = first.device, first.dtype
        if key not in groups:
            groups[key] = [[] for _ in lists], []
        for group, tensors in zip(groups[key][0], lists, strict=True):
            group.extend(tensors[index : index + 1])
        if with_indices:
            groups[key][1].append(index)
    return groups


__getattr__ = fallback(__name__)

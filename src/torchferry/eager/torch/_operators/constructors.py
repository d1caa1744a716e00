"""`torch.Tensor(...)`, `Tensor.new`, subclasses, and types such as `torch.FloatTensor`."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core import DType, Size, Tensor, cast, check_placement, dtypes, operator, wrap
from .._core.aliasing import as_subclass
from .._core.placement import strided
from .._core.table import NAMESPACES
from .._core.tensor import detached
from ..storage import TypedStorage
from .bridge import as_tensor
from .creation import array_from, shape_of


def _constructed(dtype: DType, args: tuple[Any, ...], device: Any = None) -> Tensor:
    """Integers and a Size are a shape; anything else is data."""
    check_placement(device)
    if not args:
        return wrap(np.empty(0, dtype._numpy))
    first = args[0]
    if len(args) > 1 or isinstance(first, (int, np.integer, Size)):
        return wrap(np.empty(shape_of(args), dtype._numpy))
    if isinstance(first, Tensor):
        if first._dtype is not dtype:
            raise TypeError(f"expected a tensor of {dtype}, but got one of {first._dtype}")
        return as_subclass(first, Tensor)
    if isinstance(first, TypedStorage):
        if first.dtype is not dtype:
            raise RuntimeError(f"expected a storage of {dtype}, but got one of {first.dtype}")
        return first._elements()
    if isinstance(first, np.ndarray):
        return as_tensor(first, dtype)
    if not hasattr(first, "__len__"):
        raise TypeError(f"new(): data must be a sequence (got {type(first).__name__})")
    return wrap(array_from(first, dtype))


def _new(cls: type[Tensor], *args: Any, device: Any = None) -> Tensor:
    if len(args) == 1 and isinstance(args[0], Tensor):
        return as_subclass(args[0], cls)
    return detached(_constructed(dtypes.default, args, device), cls)


def _make_subclass(cls: type[Tensor], data: Tensor, require_grad: bool = False) -> Tensor:
    if not isinstance(data, Tensor):
        raise TypeError(f"expected a Tensor, not {type(data).__name__}")
    result = detached(data, cls)
    result.requires_grad = require_grad
    return result


Tensor.__new__ = staticmethod(_new)  # type: ignore[method-assign, assignment]
Tensor._make_subclass = staticmethod(_make_subclass)  # type: ignore[attr-defined]
Tensor.as_subclass = as_subclass  # type: ignore[attr-defined]


@operator("Tensor.new", structural=True)
def new(input: Tensor, *args: Any, device: Any = None) -> Tensor:
    return _constructed(input._dtype, args, device)


class _TensorType(type):
    dtype: DType
    layout, is_cuda, is_sparse = strided, False, False

    def __call__(cls, *args: Any, device: Any = None) -> Tensor:
        return _constructed(cls.dtype, args, device)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance._dtype is cls.dtype


_TYPE_NAMES = {dtype: f"torch.{name}Tensor" for dtype, name in dtypes.SCALAR_NAMES.items()}
for _dtype, _name in dtypes.SCALAR_NAMES.items():
    if not _dtype.is_complex and not _name.startswith("UInt"):
        _members = {"dtype": _dtype, "__module__": "torch"}
        NAMESPACES["torch"][f"{_name}Tensor"] = _TensorType(f"{_name}Tensor", (), _members)


def _dtype_of(given: Any) -> DType:
    if isinstance(given, str):
        found = [dtype for dtype, name in _TYPE_NAMES.items() if name == given]
        if not found:
            raise NotImplementedError(f"the tensor type {given!r}")
        return found[0]
    if given is Tensor:
        return dtypes.default
    return given.dtype if isinstance(given, _TensorType) else dtypes.as_dtype(given)


@operator("Tensor.type", structural=True)
def type_(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    return _TYPE_NAMES[input._dtype] if dtype is None else cast(input, _dtype_of(dtype))


@operator("torch.set_default_tensor_type", structural=True)
def set_default_tensor_type(t: Any) -> None:
    dtypes.set_default_dtype(_dtype_of(t))

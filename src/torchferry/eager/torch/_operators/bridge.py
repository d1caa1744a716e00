"""Tensors to and from Python's numbers and containers, NumPy, buffers and DLPack."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._core import (
    Array,
    BadValue,
    Tensor,
    as_dtype,
    cast,
    check_placement,
    dtypes,
    operator,
    wrap,
)
from .._core.graph import is_tracking, node_of
from .._core.strides import borrowed
from ..storage import is_storage
from .creation import array_from, created


def _readable(input: Tensor) -> Array:
    array = input._array
    return dtypes.converted(array, dtypes.float32) if input._dtype is dtypes.bfloat16 else array


@operator("Tensor.item", structural=True)
def item(input: Tensor) -> Any:
    if input._array.size != 1:
        count = input._array.size
        raise RuntimeError(f"a Tensor with {count} elements cannot be converted to Scalar")
    return _readable(input).item()


@operator("Tensor.tolist", structural=True)
def tolist(input: Tensor) -> Any:
    return _readable(input).tolist()


@operator("is_nonzero", "Tensor.__bool__", structural=True)
def is_nonzero(input: Tensor) -> bool:
    if input._array.size != 1:
        count = "more than one value" if input._array.size else "no values"
        raise RuntimeError(f"Boolean value of Tensor with {count} is ambiguous")
    return bool(_readable(input).item())


def _to_number(kind: type) -> None:
    def convert(self: Tensor) -> Any:
        if self._array.size != 1:
            raise BadValue("only one element tensors can be converted to Python scalars")
        return kind(_readable(self).item())

    convert.__name__ = f"__{kind.__name__}__"
    setattr(Tensor, convert.__name__, convert)


for _kind in (int, float, complex):
    _to_number(_kind)


@operator("Tensor.__index__", structural=True)
def as_index(input: Tensor) -> int:
    if input._array.size != 1 or input._dtype._category > dtypes.INTEGER:
        raise TypeError("only integer tensors of a single element can be converted to an index")
    return int(input._array.item())


@operator("Tensor.__format__", structural=True)
def formatted(input: Tensor, format_spec: str) -> str:
    if not input._array.ndim and type(input) is Tensor:
        return format(item(input), format_spec)
    return object.__format__(input, format_spec)


def _iterate(self: Tensor) -> Iterator[Tensor]:
    if not self._array.ndim:
        raise TypeError("iteration over a 0-d tensor")
    return iter(self.unbind(0))


Tensor.__iter__ = _iterate  # type: ignore[method-assign]


@operator("Tensor.__reversed__", structural=True)
def reversed_(input: Tensor) -> Tensor:
    return input.flip(0) if input._array.ndim else input


@operator("Tensor.__contains__", structural=True)
def contains(input: Tensor, element: Any) -> bool:
    return bool(input.eq(element)._array.any())


@operator("Tensor.numpy", structural=True)
def to_numpy(input: Tensor, *, force: bool = False) -> Array:
    if not force and is_tracking(input):
        raise RuntimeError(
            "Can't call numpy() on Tensor that requires grad. Use tensor.detach().numpy() instead."
        )
    if input._dtype is dtypes.bfloat16:
        raise TypeError("Got unsupported ScalarType BFloat16")
    return input._array.view()


@operator("Tensor.__array__", structural=True)
def as_array(input: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
    return np.array(to_numpy(input), dtype, copy=copy)


@operator("Tensor.__array_wrap__", structural=True)
def rewrap(input: Tensor, array: Array, context: Any = None, return_scalar: bool = False) -> Tensor:
    return from_numpy(array.astype(np.uint8) if array.dtype == bool else array)


@operator("torch.from_numpy", structural=True)
def from_numpy(ndarray: Array) -> Tensor:
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"expected np.ndarray (got {type(ndarray).__name__})")
    if not ndarray.dtype.isnative:
        raise BadValue("given numpy array has byte order different from the native byte order.")
    if any(step < 0 and n > 1 for step, n in zip(ndarray.strides, ndarray.shape, strict=True)):
        raise BadValue(
            "At least one stride in the given numpy array is negative, and tensors with negative "
            "strides are not currently supported. (You can probably work around this by making a "
            "copy of your array with array.copy().)"
        )
    if any(step % ndarray.itemsize for step in ndarray.strides) or not ndarray.flags.aligned:
        raise BadValue("given numpy array is not aligned to its element size. Copy it first.")
    result = wrap(ndarray.view(np.ndarray))
    result._array = borrowed(ndarray)
    return result


@operator("torch.as_tensor", structural=True)
def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    check_placement(device)
    if isinstance(data, np.ndarray):
        data = from_numpy(data)
    if isinstance(data, Tensor):
        return data if dtype is None else cast(data, as_dtype(dtype))
    return wrap(array_from(data, dtype and as_dtype(dtype)))


@operator("torch.asarray", structural=True)
def asarray(
    obj: Any,
    *,
    dtype: Any = None,
    device: Any = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    if isinstance(obj, (bytes, bytearray, memoryview)):
        obj = frombuffer(obj, dtype=as_dtype(dtype))
    elif is_storage(obj):
        obj = frombuffer(obj._bytes, dtype=as_dtype(dtype))
    result = as_tensor(obj, dtype, device)
    is_shared = isinstance(obj, (Tensor, np.ndarray)) and result._array.dtype == (
        obj._array.dtype if isinstance(obj, Tensor) else obj.dtype
    )
    if copy is False and not is_shared:
        raise BadValue("can't alias the given object as a tensor of that type without a copy")
    if copy and is_shared:
        result = result.clone()
    if requires_grad is None or requires_grad == result.requires_grad:
        return result
    return result.detach().requires_grad_(requires_grad)


@operator("torch.frombuffer", structural=True)
def frombuffer(
    buffer: Any, *, dtype: Any, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    try:
        array = np.frombuffer(buffer, as_dtype(dtype)._numpy, count, offset)
    except ValueError as error:
        raise BadValue(str(error)) from None
    if not array.flags.aligned:
        if array.flags.writeable:
            raise NotImplementedError("torch.frombuffer of writable memory that is not aligned")
        array = array.copy()
    return created(array, requires_grad=requires_grad)


@operator("Tensor.__dlpack__", structural=True)
def to_dlpack(input: Tensor, **options: Any) -> Any:
    if node_of(input) is not None:
        raise BufferError("Can't export tensors that require gradient, use tensor.detach()")
    return to_numpy(input).__dlpack__(**options)


operator("Tensor.__dlpack_device__", structural=True)(lambda input: (1, 0))


@operator("torch.from_dlpack", structural=True)
def from_dlpack(ext_tensor: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
    check_placement(device)
    result = from_numpy(np.from_dlpack(ext_tensor))
    return result.clone() if copy else result

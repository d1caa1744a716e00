"""New tensors: from data, filled with one value, and evenly spaced."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core import (
    Array,
    BadValue,
    DType,
    Tensor,
    as_dtype,
    check_placement,
    checked_scalar,
    dtypes,
    int_list,
    number,
    operator,
    wrap,
)
from .._core.placement import axis_order, preserve_format
from .._core.strides import Geometry, empty_in_order, kept_order

_NUMBERS = (float, int, bool, complex)


def created(
    array: Array,
    device: Any = None,
    requires_grad: bool = False,
    layout: Any = None,
    pin_memory: bool = False,
) -> Tensor:
    """Takes the options that every factory has."""
    if device is not None or layout is not None or pin_memory:
        check_placement(device, layout, pin_memory)
    result = wrap(array)
    return result.requires_grad_() if requires_grad else result


def shape_of(sizes: Sequence[Any], size: Any = None) -> tuple[int, ...]:
    if not sizes and size is None:
        raise TypeError("missing 1 required positional argument: 'size'")
    shape = int_list(sizes, size)
    if shape and min(shape) < 0:
        raise RuntimeError(f"Trying to create tensor with negative dimension: {list(shape)}")
    return shape


def _is_sequence(data: Any) -> bool:
    if isinstance(data, (str, bytes)):
        raise TypeError(f"new(): invalid data type '{type(data).__name__}'")
    if isinstance(data, (Tensor, np.ndarray, np.generic, dict)):
        return False
    return hasattr(data, "__len__") and hasattr(data, "__getitem__")


def _flattened(data: Any) -> tuple[list[Any], list[int]]:
    items = [data]
    shape: list[int] = []
    while items and _is_sequence(items[0]):
        length = len(items[0])
        for item in items:
            if not hasattr(item, "__len__") or len(item) != length:
                got = len(item) if hasattr(item, "__len__") else "a number"
                raise BadValue(
                    f"expected sequence of length {length} at dim {len(shape)} (got {got})"
                )
        shape.append(length)
        if len(shape) > 64:
            raise BadValue("too many dimensions in the data")
        items = list(itertools.chain.from_iterable(items))
    return items, shape


def _own_dtype(item: Any) -> DType:
    if isinstance(item, Tensor):
        return item._dtype
    if isinstance(item, (np.ndarray, np.generic)):
        return dtypes.BY_NUMPY[item.dtype]
    if isinstance(item, _NUMBERS):
        return dtypes.of_number(item)
    if _is_sequence(item):
        raise TypeError(f"must be real number, not {type(item).__name__}")
    raise RuntimeError(f"Could not infer dtype of {type(item).__name__}")


def _from_sequence(data: Any, dtype: DType | None) -> Array:
    items, shape = _flattened(data)
    samples = dict(zip(map(type, items), items, strict=True))
    is_plain = all(kind in _NUMBERS for kind in samples)
    own = {_own_dtype(item) for item in (samples.values() if is_plain else items)}
    dtype = dtype or functools.reduce(dtypes.promote_types, own or {dtypes.default})
    if not is_plain:
        if any(isinstance(item, Tensor) and item._array.size != 1 for item in items):
            raise BadValue("only one element tensors can be converted to Python scalars")
        items = [item.item() if isinstance(item, Tensor) else item for item in items]
    array = np.array(items)
    if array.dtype.kind in "Ou" and dtype.is_signed and dtype._category == dtypes.INTEGER:
        array = np.array(items, np.int64)  # which raises if one does not fit
    elif array.dtype.kind == "O":
        array = np.array(items, np.complex128 if dtype.is_complex else np.float64)
    if array.dtype.kind == "c" and not dtype.is_complex:
        raise TypeError("must be real number, not complex")
    if array.size and dtype._category == dtypes.INTEGER and array.dtype != dtype._numpy:
        for extreme in (array.min(), array.max()):
            checked_scalar(extreme, dtype)
    return dtypes.converted(array, dtype).reshape(*shape, *array.shape[1:])


def array_from(data: Any, dtype: DType | None) -> Array:
    """A copy."""
    if type(data) is float and (dtype or dtypes.default)._numpy.kind == "f":
        return np.array(data, (dtype or dtypes.default)._numpy)
    if isinstance(data, (Tensor, np.ndarray, np.generic)):
        dtype = dtype or _own_dtype(data)
        array = data._array if isinstance(data, Tensor) else np.asarray(data)
        _own_dtype(array)
        return dtypes.converted(array.copy(kept_order(array)), dtype)
    if _is_sequence(data):
        return _from_sequence(data, dtype)
    return _from_sequence([data], dtype).reshape(())


@operator("torch.tensor", structural=True)
def tensor(data: Any, *, dtype: Any = None, **options: Any) -> Tensor:
    return created(array_from(data, dtype and as_dtype(dtype)), **options)


@operator("Tensor.new_tensor", structural=True)
def new_tensor(input: Tensor, data: Any, *, dtype: Any = None, **options: Any) -> Tensor:
    return created(array_from(data, as_dtype(dtype, input._dtype)), **options)


@operator("torch.scalar_tensor", structural=True)
def scalar_tensor(s: Any, *, dtype: Any = None, **options: Any) -> Tensor:
    return created(checked_scalar(s, as_dtype(dtype)), **options)


def _filled(array: Array, value: Any) -> Array:
    if value is not None:
        array[...] = checked_scalar(value, dtypes.BY_NUMPY[array.dtype])
    return array


def _new(shape: tuple[int, ...], dtype: DType, value: Any, memory_format: Any = None) -> Array:
    if memory_format is not None:
        order = axis_order(memory_format, len(shape))
        return _filled(empty_in_order(shape, order, dtype._numpy), value)
    if type(value) is int and not value:
        return np.zeros(shape, dtype._numpy)
    return _filled(np.empty(shape, dtype._numpy), value)


def array_like(input: Tensor, dtype: Any, value: Any = None, memory_format: Any = None) -> Array:
    array, kind = input._array, as_dtype(dtype, input._dtype)
    if memory_format is None or memory_format is preserve_format:
        if kept_order(array) == "C":
            return _new(array.shape, kind, value)
        return _filled(np.empty_like(array, kind._numpy), value)
    return _new(array.shape, kind, value, memory_format)


def _factories(name: str, value: int | None) -> None:
    def plain(
        *sizes: Any, size: Any = None, dtype: Any = None, memory_format: Any = None, **options: Any
    ) -> Tensor:
        array = _new(shape_of(sizes, size), as_dtype(dtype), value, memory_format)
        return created(array, **options)

    def like(
        input: Tensor, *, dtype: Any = None, memory_format: Any = None, **options: Any
    ) -> Tensor:
        return created(array_like(input, dtype, value, memory_format), **options)

    def new(
        input: Tensor, *sizes: Any, size: Any = None, dtype: Any = None, **options: Any
    ) -> Tensor:
        return created(_new(shape_of(sizes, size), as_dtype(dtype, input._dtype), value), **options)

    operator(f"torch.{name}", structural=True)(plain)
    operator(f"torch.{name}_like", structural=True)(like)
    operator(f"Tensor.new_{name}", structural=True)(new)


_factories("empty", None)
_factories("zeros", 0)
_factories("ones", 1)


@operator("torch.full", structural=True)
def full(size: Any, fill_value: Any, *, dtype: Any = None, **options: Any) -> Tensor:
    value = number(fill_value)
    array = _new(shape_of((), size), as_dtype(dtype, dtypes.of_number(value)), value)
    return created(array, **options)


@operator("torch.full_like", structural=True)
def full_like(
    input: Tensor, fill_value: Any, *, dtype: Any = None, memory_format: Any = None, **options: Any
) -> Tensor:
    return created(array_like(input, dtype, number(fill_value), memory_format), **options)


@operator("Tensor.new_full", structural=True)
def new_full(
    input: Tensor, size: Any, fill_value: Any, *, dtype: Any = None, **options: Any
) -> Tensor:
    return full(size, fill_value, dtype=as_dtype(dtype, input._dtype), **options)


@operator("torch.empty_strided", structural=True)
def empty_strided(size: Any, stride: Any, *, dtype: Any = None, **options: Any) -> Tensor:
    kind, shape = as_dtype(dtype)._numpy, shape_of((), size)
    strides = tuple(step * kind.itemsize for step in shape_of((), stride))
    geometry = Geometry(shape, strides, 0, kind)
    return created(geometry.over(np.empty(geometry.end, np.uint8)), **options)


@operator("torch.empty_permuted", structural=True)
def empty_permuted(size: Any, physical_layout: Any, *, dtype: Any = None, **options: Any) -> Tensor:
    shape, order = shape_of((), size), int_list((physical_layout,))
    if sorted(order) != list(range(len(shape))):
        raise RuntimeError(f"{list(order)} is not an ordering of {len(shape)} dimensions")
    return created(empty_in_order(shape, order, as_dtype(dtype)._numpy), **options)


@operator("Tensor.new_empty_strided", structural=True)
def new_empty_strided(input: Tensor, size: Any, stride: Any, **options: Any) -> Tensor:
    return empty_strided(size, stride, **{"dtype": input._dtype, **options})


@operator("torch.eye", structural=True)
def eye(n: int, m: int | None = None, *, dtype: Any = None, **options: Any) -> Tensor:
    kind = as_dtype(dtype)
    array = np.zeros(shape_of((n, n if m is None else m)), kind._numpy)
    np.fill_diagonal(array, checked_scalar(1, kind))
    return created(array, **options)


def _spaced(start: Any, end: Any, step: Any, dtype: Any, count: Callable[[Any], int]) -> Array:
    numbers = start, end, step = number(start), number(end), number(step)
    if not step or not math.isfinite(start) or not math.isfinite(end):
        raise RuntimeError(f"unsupported range: {start} -> {end}, with a step of {step}")
    if (end - start) * step < 0:
        raise RuntimeError("upper bound and lower bound inconsistent with step sign")
    is_whole = all(isinstance(each, int) for each in numbers)
    kind = as_dtype(dtype, dtypes.int64 if is_whole else None)
    if kind._category not in (dtypes.INTEGER, dtypes.FLOATING):
        raise NotImplementedError(f"\"arange\" not implemented for '{dtypes.SCALAR_NAMES[kind]}'")
    length = len(range(start, end, step)) if is_whole and count is math.ceil else None
    if length is None:
        length = count((end - start) / step)
    if not kind.is_floating_point:
        start, step = int(start), int(step)
    return dtypes.converted(start + step * np.arange(length, dtype=np.int64), kind)


@operator("torch.arange", structural=True)
def arange(
    start: Any = 0, end: Any = None, step: Any = 1, *, dtype: Any = None, **options: Any
) -> Tensor:
    if end is None:
        start, end = 0, start
    return created(_spaced(start, end, step, dtype, math.ceil), **options)


@operator("torch.range", structural=True)
def range_(start: Any, end: Any, step: Any = 1, *, dtype: Any = None, **options: Any) -> Tensor:
    return created(_spaced(start, end, step, as_dtype(dtype), lambda n: int(n) + 1), **options)


def _between(start: Any, end: Any, steps: int, dtype: Any) -> tuple[Array, DType]:
    start, end = number(start), number(end)
    if int_list((steps,))[0] < 0:
        raise RuntimeError("number of steps must be non-negative")
    is_complex = isinstance(start + end, complex)
    kind = as_dtype(dtype, dtypes.default.to_complex() if is_complex else None)
    if is_complex and not kind.is_complex:
        raise RuntimeError(f"complex end points cannot be converted to {kind}")
    if kind._category == dtypes.INTEGER:
        start, end = int(start), int(end)
    # Each half counts from its own end, so that the result is symmetric.
    at, step = np.arange(steps), (end - start) / max(steps - 1, 1)
    is_first_half = at < max(steps // 2, 1)
    return np.where(is_first_half, start + step * at, end - step * (steps - 1 - at)), kind


@operator("torch.linspace", structural=True)
def linspace(start: Any, end: Any, steps: int, *, dtype: Any = None, **options: Any) -> Tensor:
    return created(dtypes.converted(*_between(start, end, steps, dtype)), **options)


@operator("torch.logspace", structural=True)
def logspace(
    start: Any, end: Any, steps: int, base: float = 10.0, *, dtype: Any = None, **options: Any
) -> Tensor:
    exponents, kind = _between(start, end, steps, dtype)
    return created(dtypes.converted(np.power(float(base), exponents), kind), **options)

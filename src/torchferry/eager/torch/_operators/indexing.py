"""Subscripts: reading and writing by integers, slices, masks and tensors of positions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import index as as_int
from typing import Any

import numpy as np

from .._core import (
    Array,
    BadValue,
    Tensor,
    assign,
    check_writable,
    checked_scalar,
    dtypes,
    operator,
    record,
    record_write,
    view,
    wrap,
)
from .._core.strides import broadcast
from .creation import tensor as tensor_from

Key = tuple[Any, ...]
_ALL = slice(None)
_MASKS = (dtypes.bool, dtypes.uint8)
_NOT_POSITIONS = (Tensor, Sequence, np.ndarray, slice, type(None), type(...))


def basic_view(input: Tensor, key: Key, name: str) -> Tensor:
    """`key` gives NumPy a view, never a scalar."""
    shape = input._array.shape
    return view(input, input._array[key], name, lambda grad: _embedded(grad, shape, key))


def _embedded(part: Tensor, shape: tuple[int, ...], key: Key) -> Tensor:
    whole = np.zeros(shape, part._array.dtype)
    whole[key] = part._array
    return record(wrap(whole), "SliceBackward", (part, lambda g: basic_view(g, key, "Slice")))


def _checked(part: slice) -> slice:
    if part.step is not None and part.step <= 0:
        raise BadValue("step must be greater than zero")
    return part


def _item(item: Any) -> Any:
    """A subscript as None, ..., an integer, a slice or a tensor."""
    if item is None or item is ... or type(item) is int:
        return item
    if type(item) is slice:
        return _checked(item)
    if isinstance(item, np.integer):
        return int(item)
    if not isinstance(item, Tensor):
        if not isinstance(item, (Sequence, np.ndarray, bool, np.bool_)) or isinstance(item, str):
            if hasattr(item, "__index__"):
                return as_int(item)
            raise IndexError(
                "only integers, slices (`:`), ellipsis (`...`), None and long or byte Variables "
                f"are valid indices (got {type(item).__name__})"
            )
        item = tensor_from(item.copy() if isinstance(item, np.ndarray) else item)
        if item._dtype not in _MASKS:
            item = item.long()
    is_integer = item._dtype._category == dtypes.INTEGER and item._dtype is not dtypes.uint8
    return item.item() if is_integer and not item._array.ndim else item


def _parsed(input: Tensor, index: Any) -> tuple[Key | None, list[Tensor | None]]:
    """A key for the view that comes first, if one does, and the tensors that then index that."""
    if isinstance(index, tuple):
        items = [_item(each) for each in index]
    elif (
        type(index) is list
        and len(index) < 32
        and any(isinstance(i, _NOT_POSITIONS) for i in index)
    ):
        items = [_item(each) for each in index]  # PyTorch takes such a list for a tuple
    else:
        items = [_item(index)]
    spare = input._array.ndim
    for item in items:
        if isinstance(item, Tensor):
            spare -= item._array.ndim if item._dtype in _MASKS else 1
        elif item is not None and item is not ...:
            spare -= 1
    if spare < 0:
        raise IndexError(f"too many indices for tensor of dimension {input._array.ndim}")
    key: list[Any] = []
    tensors: list[Tensor | None] = []
    for item in items:
        if item is ...:
            key += [_ALL] * spare
            tensors += [None] * spare
            spare = 0
        elif not isinstance(item, Tensor):
            key.append(item)
            if type(item) is not int:
                tensors.append(None)
        elif item._dtype not in _MASKS:
            key.append(_ALL)
            tensors.append(item)
        elif item._array.ndim:
            key += [_ALL] * item._array.ndim
            tensors.append(item)
        else:
            key.append(None)
            tensors.append(wrap(item._array.reshape(1)))
    while tensors and tensors[-1] is None:
        tensors.pop()
    if tensors and all(each is _ALL or each == _ALL for each in key):
        return None, tensors
    return (*key, ...), tensors


def _numpy_key(indices: Sequence[Tensor | None]) -> Key:
    key: list[Any] = []
    for index in indices:
        if index is None:
            key.append(_ALL)
        elif index._dtype in _MASKS:
            key.append(index._array.astype(bool, copy=False))
        elif index._dtype in (dtypes.int64, dtypes.int32):
            key.append(narrowed(index._array))
        else:
            raise IndexError("tensors used as indices must be long, int, byte or bool tensors")
    return tuple(key)


def narrowed(positions: Array) -> Array:
    """On a 32-bit system NumPy would wrap a position that is out of range into range."""
    if np.dtype(np.intp).itemsize < positions.itemsize:
        return np.clip(positions, -(2**31) + 1, 2**31 - 1).astype(np.intp)
    return positions


def gathered(input: Tensor, *indices: Tensor | None) -> Tensor:
    array, key = input._array, _numpy_key(indices)
    if len(key) == 1 and key[0].dtype != bool:
        picked = array.take(key[0], 0) if array.flags.c_contiguous else array[key[0], ...]
    else:
        picked = array[key]
    picked = np.asarray(picked, order="C")
    shape = array.shape

    def backward(grad: Tensor, *indices: Any) -> Tensor:
        return index_put_(grad.new_zeros(shape), indices, grad, True)

    result = wrap(picked.copy() if np.may_share_memory(picked, array) else picked)
    return record(result, "Index", (input, backward, *indices))


@operator("Tensor.__getitem__", structural=True)
def getitem(input: Tensor, index: Any) -> Tensor:
    if type(index) is int and input._array.ndim:
        return basic_view(input, (index, ...), "Select")
    if type(index) is slice and input._array.ndim:
        return basic_view(input, (_checked(index),), "Slice")
    key, tensors = _parsed(input, index)
    if key is not None:
        input = basic_view(input, key, "Select" if type(key[-2:][0]) is int else "Slice")
    return gathered(input, *tensors) if tensors else input


@operator("Tensor.__setitem__", structural=True)
def setitem(input: Tensor, index: Any, value: Any) -> None:
    key, tensors = _parsed(input, index)
    target = input if key is None else basic_view(input, key, "Slice")
    if not isinstance(value, Tensor):
        value = wrap(checked_scalar(value, input._dtype))
    if tensors:
        index_put_(target, tensors, value if value._array.ndim else value.to(input._dtype))
        return
    surplus = value._array.ndim - target._array.ndim
    if surplus > 0 and math.prod(value._array.shape[:surplus]) == 1:
        value = value.view(value._array.shape[surplus:])
    if value._array.shape != target._array.shape:
        broadcast(value._array, target._array.shape)  # for PyTorch's error, if it does not fit
    if value._array.ndim:
        assign(target, value)
    else:
        target.fill_(value)


def _accumulate(array: Array, key: Key, values: Array) -> None:
    if [part.dtype for part in key if part is not _ALL] == [bool]:
        array[key] += values
    elif array.ndim > 1 and array.flags.c_contiguous and values.size * 16 >= array.size:
        # NumPy is quick only with one dimension.
        places = np.arange(array.size).reshape(array.shape)[key]
        np.add.at(array.reshape(-1), places.ravel(), broadcast(values, places.shape).ravel())
    else:
        np.add.at(array, key, values)


@operator("index_put_", structural=True)
def index_put_(
    input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    if values._dtype is not input._dtype:
        names = dtypes.SCALAR_NAMES
        raise RuntimeError(
            "Index put requires the source and destination dtypes match, got "
            f"{names[input._dtype]} for the destination and {names[values._dtype]} for the source."
        )
    is_tracked = check_writable(input, values, may_overlap=True)
    array, key, source = input._array, _numpy_key(indices), values._array
    while source.ndim and len(source) == 1:
        source = source[0, ...]
    if not accumulate:
        array[key] = source
    elif input._dtype in dtypes.HALVES:
        wide = dtypes.converted(array, dtypes.float32)
        _accumulate(wide, key, dtypes.converted(source, dtypes.float32))
        array[...] = dtypes.converted(wide, input._dtype)
    else:
        _accumulate(array, key, source)
    if not is_tracked:
        input._counter[0] += 1
        return input
    rank = values._array.ndim

    def by_old(grad: Tensor, *indices: Any) -> Tensor:
        return grad if accumulate else index_put(grad, indices, grad.new_zeros(()))

    def by_values(grad: Tensor, *indices: Any) -> Tensor:
        picked = gathered(grad, *indices)
        return picked[(None,) * (rank - picked.ndim)] if rank > picked.ndim else picked

    derivatives = (input, by_old, *indices), (values, by_values, *indices)
    return record_write(input, "IndexPut", *derivatives)


@operator("index_put", structural=True)
def index_put(
    input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    return index_put_(input.clone(), indices, values, accumulate)

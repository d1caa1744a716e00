"""Writing and accumulating elements at indices or under a mask."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core import (
    Array,
    Tensor,
    broadcast,
    check_writable,
    checked_scalar,
    dtypes,
    number,
    operator,
    record_write,
    unchanged,
    wrap,
    wrap_dim,
)
from .._core.placement import contiguous_format
from .gathering import gather, index_select, require_long, take, unravelled
from .positions import along, check_index_shape, checked_index, located, ranked
from .views import broadcast_tensors

_LONG_SLICE = 512
"""From this many elements, one NumPy call for each slice beats listing every place."""


def with_copying_form(name: str, *, structural: bool = False) -> Callable[[Any], Any]:
    """Registers an in-place operator as NAME_, and as NAME on a copy."""

    def register(in_place: Callable[..., Tensor]) -> Any:
        def copying(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            return in_place(input.clone(memory_format=contiguous_format), *args, **kwargs)

        operator(name, structural=structural)(copying)
        return operator(f"Tensor.{name}_", structural=structural)(in_place)

    return register


def check_same_dtype(name: str, input: Tensor, source: Tensor) -> None:
    if source._dtype is not input._dtype:
        raise RuntimeError(
            f"{name}(): Expected self and source to have the same dtype, "
            f"but got {input._dtype} and {source._dtype}"
        )


def scatter_places(
    name: str, input: Tensor, dim: int, index: Tensor, src: Any
) -> tuple[Array, Array, Array]:
    """The input's memory, the places in it, and the value for each place or for all of them."""
    array = ranked(input._array)
    dim = wrap_dim(dim, array.ndim)
    indices = ranked(checked_index(name, index, array.shape[dim]))
    if isinstance(src, Tensor):
        check_same_dtype(name, input, src)
    if not indices.size:
        return np.empty(0, array.dtype), indices.reshape(-1), np.empty(0, array.dtype)
    check_index_shape(name, indices, array, dim)
    memory, places = located(array, dim, indices)
    if not isinstance(src, Tensor):
        return memory, places.reshape(-1), checked_scalar(src, input._dtype)
    values = ranked(src._array)
    if values.shape != indices.shape:
        check_index_shape(name, indices, values, None)
        values = values[tuple(map(slice, indices.shape))]
    return memory, places.reshape(-1), values.reshape(-1)


def _from_source(dim: int, src: Any) -> Callable[[Tensor, Tensor], Tensor]:
    shape = src._array.shape if isinstance(src, Tensor) else ()

    def backward(grad: Tensor, index: Tensor) -> Tensor:
        picked = gather(grad, dim, index)
        if picked._array.shape == shape:
            return picked
        whole = grad.new_zeros(shape or (1,))
        if picked._array.size:
            whole[tuple(map(slice, picked._array.shape or (1,)))] = picked
        return whole.reshape(shape)

    return backward


@with_copying_form("scatter", structural=True)
def scatter_(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Any = None,
    *,
    value: Any = None,
    reduce: str | None = None,
) -> Tensor:
    src = value if src is None else src
    if reduce is not None:
        if reduce not in ("add", "multiply"):
            raise RuntimeError("reduce argument must be either add or multiply.")
        if not isinstance(src, Tensor):
            src = wrap(broadcast(checked_scalar(src, input._dtype), index._array.shape))
        return input.scatter_reduce_(dim, index, src, "sum" if reduce == "add" else "prod")
    check_writable(input, src)
    memory, places, values = scatter_places("scatter", input, dim, index, src)
    memory[places] = values
    by_old = input, lambda grad, index: grad.scatter(dim, index, 0), index
    return record_write(input, "Scatter", by_old, (src, _from_source(dim, src), index))


@with_copying_form("scatter_add")
def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    check_same_dtype("scatter_add", input, src)
    check_writable(input, src)
    np.add.at(*scatter_places("scatter_add", input, dim, index, src))
    by_source = src, _from_source(dim, src), index
    return record_write(input, "ScatterAdd", (input, unchanged), by_source)


def slice_indices(name: str, input: Tensor, dim: int, index: Tensor, source: Tensor) -> Array:
    """For each slice of the source along `dim`, the input's slice that it goes to."""
    check_same_dtype(name, input, source)
    shape, given = ranked(input._array).shape, ranked(source._array).shape
    if index._array.ndim > 1:
        raise IndexError(f"{name}(): Index is supposed to be a vector")
    if given != (*shape[:dim], index._array.size, *shape[dim + 1 :]):
        raise RuntimeError(
            f"{name}(): source of shape {list(source.shape)} must have self's shape "
            f"{list(input.shape)}, but with one slice for each of the {index.numel()} indices"
        )
    return ranked(checked_index(name, index, shape[dim], IndexError))


def for_each_element(indices: Array, dim: int, shape: tuple[int, ...]) -> Array:
    """Slices' indices as `scatter` takes them."""
    return broadcast(indices.reshape(-1, *[1] * (len(shape) - dim - 1)), shape)


def _from_slices(dim: int, source: Tensor, scale: Any = 1) -> Callable[[Tensor, Tensor], Tensor]:
    shape = source._array.shape

    def backward(grad: Tensor, index: Tensor) -> Tensor:
        picked = index_select(grad if grad.ndim else grad.reshape(1), dim, index).reshape(shape)
        return picked if scale == 1 else picked * scale.conjugate()

    return backward


@with_copying_form("index_add")
def index_add_(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Tensor:
    check_writable(input, source)
    array, values, alpha = ranked(input._array), ranked(source._array), number(alpha)
    dim = wrap_dim(dim, array.ndim)
    indices = slice_indices("index_add", input, dim, index, source)
    if alpha != 1:
        values = values * checked_scalar(alpha, input._dtype)
    if values.size >= _LONG_SLICE * len(indices):
        slices, added = array.swapaxes(0, dim), values.swapaxes(0, dim)
        for at, index_of_slice in enumerate(indices.tolist()):
            slices[index_of_slice] += added[at]
    elif values.size:
        memory, places = located(array, dim, for_each_element(indices, dim, values.shape))
        np.add.at(memory, places.reshape(-1), values.reshape(-1))
    by_source = source, _from_slices(dim, source, alpha), index
    return record_write(input, "IndexAdd", (input, unchanged), by_source)


def _outside_slices(grad: Tensor, dim: int, index: Tensor) -> Tensor:
    return grad.index_fill(dim, index, 0)


@with_copying_form("index_copy", structural=True)
def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    check_writable(input, source)
    require_long("index_copy", index)
    dim = wrap_dim(dim, input._array.ndim)
    indices = slice_indices("index_copy", input, dim, index, source)
    ranked(input._array)[along(dim, indices)] = source._array
    by_old, by_source = (input, _outside_slices, dim, index), _from_slices(dim, source)
    return record_write(input, "IndexCopy", by_old, (source, by_source, index))


@with_copying_form("index_fill", structural=True)
def index_fill_(input: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    check_writable(input, value, may_overlap=True)
    if index._dtype is not dtypes.int64:
        raise IndexError("index_fill_(): Expected dtype int64 for index.")
    if index._array.ndim > 1:
        raise RuntimeError("index_fill_(): Index has to be a vector/scalar")
    if isinstance(value, Tensor) and value._array.ndim:
        raise RuntimeError("index_fill_ only supports a 0-dimensional value tensor")
    array = ranked(input._array)
    dim = wrap_dim(dim, array.ndim)
    size = array.shape[dim]
    indices = ranked(checked_index("index_fill", index, size, IndexError, from_end=True))
    array[along(dim, indices)] = checked_scalar(value, input._dtype)

    def by_value(grad: Tensor, index: Tensor) -> Tensor:
        return index_select(grad, dim, wrap(np.unique(index._array % size))).sum()

    by_old = input, _outside_slices, dim, index
    return record_write(input, "IndexFill", by_old, (value, by_value, index))


@with_copying_form("put", structural=True)
def put_(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    if accumulate and input._dtype in dtypes.HALVES:
        return input.copy_(input.float().put_(index, source.float(), True))
    check_same_dtype("put_", input, source)
    check_writable(input, source)
    if index._array.size != source._array.size:
        raise IndexError("put_(): Expected source and index to have the same number of elements")
    array, key = unravelled("put_", index, input._array)
    if accumulate:
        np.add.at(array, key, source._array.reshape(-1))
    else:
        array[key] = source._array.reshape(-1)
    shape = source._array.shape

    def by_old(grad: Tensor, index: Tensor) -> Tensor:
        return grad if accumulate else grad.put(index, grad.new_zeros(shape))

    by_source = source, lambda grad, index: take(grad, index).reshape(shape), index
    return record_write(input, "Put", (input, by_old, index), by_source)


@operator("Tensor.masked_scatter_", structural=True)
def masked_scatter_(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    if mask._dtype is not dtypes.bool:
        raise RuntimeError(f"masked_scatter_ only supports boolean masks, but got {mask._dtype}")
    check_same_dtype("masked_scatter", input, source)
    check_writable(input, source)
    where = broadcast(mask._array, input._array.shape)
    count, shape = np.count_nonzero(where), source._array.shape
    if count > source._array.size:
        raise RuntimeError("Number of elements of source < number of ones in mask")
    input._array[where] = source._array.reshape(-1)[:count].copy()

    def by_source(grad: Tensor, mask: Tensor) -> Tensor:
        whole = grad.new_zeros(shape)
        whole.view(-1)[:count] = grad.masked_select(mask)
        return whole

    by_old = input, lambda grad, mask: grad.masked_fill(mask, 0), mask
    return record_write(input, "MaskedScatter", by_old, (source, by_source, mask))


@operator("masked_scatter", structural=True)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    input, mask = broadcast_tensors(input, mask)
    return masked_scatter_(input.clone(memory_format=contiguous_format), mask, source)

"""Reading elements by their indices or by a mask."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core import (
    Array,
    BadValue,
    Tensor,
    broadcast_shapes,
    dtypes,
    int_list,
    operator,
    record,
    return_type,
    wrap,
    wrap_dim,
)
from .indexing import gathered, index_put
from .positions import along, check_index_shape, checked_index, ranked, taken
from .views import broadcast_tensors


@operator("gather", structural=True)
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    if sparse_grad:
        raise NotImplementedError("gather(sparse_grad=True)")
    array, shape = ranked(input._array), input._array.shape
    dim = wrap_dim(dim, array.ndim)
    indices = ranked(checked_index("gather", index, array.shape[dim]))
    if indices.size:
        check_index_shape("gather", indices, array, dim)
        picked = taken(array, dim, indices).reshape(index._array.shape)
    else:
        picked = np.empty(indices.shape, array.dtype)

    def backward(grad: Tensor, index: Tensor) -> Tensor:
        return grad.new_zeros(shape).scatter_add_(dim, index, grad)

    return record(wrap(picked), "Gather", (input, backward, index))


def chosen(name: str, input: Tensor, dim: int, indices: Array, keepdim: bool = True) -> Any:
    """The `values` and `indices` of an operator that picks elements along a dimension.

    The array of indices has the input's rank, or rank 1 if that is 0.
    """
    shape, kept = input._array.shape, indices.shape
    values = taken(ranked(input._array), dim, indices)
    if not keepdim or (not shape and indices.size):
        values, indices = values.squeeze(dim), indices.squeeze(dim)
    index = wrap(np.asarray(indices, np.int64, order="C"))

    def backward(grad: Tensor, index: Tensor) -> Tensor:
        return grad.new_zeros(shape).scatter_add_(dim, index.reshape(kept), grad.reshape(kept))

    result = record(wrap(values), name.title(), (input, backward, index))
    return _VALUES_AND_INDICES[name](result, index)


_CHOOSERS = "max min sort topk kthvalue median nanmedian mode cummax cummin"
_VALUES_AND_INDICES = {name: return_type(name, "values", "indices") for name in _CHOOSERS.split()}


@operator("index_select", structural=True)
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    array, shape = ranked(input._array), input._array.shape
    dim = wrap_dim(dim, array.ndim)
    if index._array.ndim > 1:
        raise IndexError("index_select(): Index is supposed to be a vector")
    if not shape and index._array.size != 1:
        raise RuntimeError("index_select(): Index to scalar can have only 1 value")
    error = (
        RuntimeError if (dim == 1 and array.flags.c_contiguous) or not array.size else IndexError
    )
    indices = ranked(checked_index("index_select", index, array.shape[dim], error))
    if array.flags.c_contiguous:
        picked = array.take(indices, dim)
    else:  # `take` would copy the whole
        picked = np.ascontiguousarray(array[along(dim, indices)])

    def backward(grad: Tensor, index: Tensor) -> Tensor:
        return grad.new_zeros(shape).index_add_(dim, index, grad)

    result = wrap(picked if shape else picked.reshape(()))
    return record(result, "IndexSelect", (input, backward, index))


@operator("masked_select", structural=True)
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    if mask._dtype is not dtypes.bool:
        raise RuntimeError("masked_select: expected BoolTensor for mask")
    return gathered(*broadcast_tensors(input, mask))


def require_long(name: str, index: Tensor) -> None:
    if index._dtype is not dtypes.int64:
        raise RuntimeError(f"{name}(): Expected a long tensor for index, but got {index._dtype}")


def unravelled(name: str, index: Tensor, array: Array) -> tuple[Array, Any]:
    """A view of the array, and the subscript for the elements at these row-major indices."""
    require_long(name, index)
    indices = checked_index(name, index, array.size, IndexError, from_end=True).reshape(-1)
    if array.flags.c_contiguous:
        return array.reshape(-1), indices
    return array, np.unravel_index(indices, array.shape)


@operator("take", structural=True)
def take(input: Tensor, index: Tensor) -> Tensor:
    array, key = unravelled("take", index, input._array)
    shape = input._array.shape

    def backward(grad: Tensor, index: Tensor) -> Tensor:
        return grad.new_zeros(shape).put_(index, grad, True)

    return record(wrap(array[key].reshape(index._array.shape)), "Take", (input, backward, index))


@operator("take_along_dim", structural=True)
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    require_long("take_along_dim", indices)
    if dim is None:
        return gather(input.reshape(-1), 0, indices.reshape(-1))
    if input.ndim != indices.ndim:
        raise RuntimeError(
            "torch.take_along_dim(): input and indices should have the same number of dimensions, "
            f"but got {input.ndim} dimensions for input, and {indices.ndim} dimensions for indices"
        )
    dim = wrap_dim(dim, input.ndim)
    size, count = input.shape[dim], indices.shape[dim]
    lanes = broadcast_shapes(
        *((*it.shape[:dim], 1, *it.shape[dim + 1 :]) for it in (input, indices))
    )
    before, after = lanes[:dim], lanes[dim + 1 :]
    indices = wrap(checked_index("take_along_dim", indices, size, from_end=True))
    return gather(input.expand(*before, size, *after), dim, indices.expand(*before, count, *after))


@operator("torch.unravel_index")
def unravel_index(indices: Tensor, shape: Any) -> tuple[Tensor, ...]:
    if indices._dtype._category != dtypes.INTEGER:
        raise TypeError(f"expected 'indices' to be integer dtype, but got {indices._dtype}")
    sizes = int_list((shape,))
    if min(sizes, default=0) < 0:
        raise BadValue(f"'shape' cannot have negative values, but got {sizes}")
    steps = indices.new_tensor([math.prod(sizes[at + 1 :]) for at in range(len(sizes))], dtype=int)
    return (indices.unsqueeze(-1) // steps % steps.new_tensor(sizes)).unbind(-1)


def _clamped(input: Tensor, indices: Sequence[Tensor | None]) -> list[Tensor | None]:
    return [
        None if index is None else index.clamp(-size, size - 1)
        for index, size in zip(indices, input.shape, strict=False)
    ]


@operator("torch._unsafe_masked_index", structural=True)
def masked_index(input: Tensor, mask: Tensor, indices: Sequence[Tensor], fill: Any) -> Tensor:
    if not input._array.size:
        padded = [size or int(at < len(indices)) for at, size in enumerate(input.shape)]
        input = input.sum().to(input._dtype).add(fill).to(input._dtype).expand(padded)
    return gathered(input, *_clamped(input, indices)).masked_fill(~mask, fill)


@operator("torch._unsafe_masked_index_put_accumulate", structural=True)
def masked_index_add(
    input: Tensor, mask: Tensor, indices: Sequence[Tensor], values: Tensor
) -> Tensor:
    if not input._array.size:
        return input.clone()
    return index_put(input, _clamped(input, indices), values.masked_fill(~mask, 0), True)

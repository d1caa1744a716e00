"""Operators whose result shares its input's memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import index as as_int
from typing import Any

import numpy as np

from .._core import (
    Array,
    DType,
    Size,
    Tensor,
    broadcast,
    broadcast_shapes,
    int_list,
    operator,
    record,
    tensor_property,
    unchanged,
    view,
    wrap,
    wrap_dim,
)
from .._core.aliasing import check_writable, view_of
from .._core.graph import is_tracking, scattered
from .._core.modes import thread
from .._core.strides import Geometry, memory, strided


def _reshaped(array: Array, shape: tuple[int, ...]) -> Array:
    try:
        if not shape or min(shape) >= -1:
            return array.reshape(shape)
    except ValueError:
        pass
    raise RuntimeError(f"shape '{list(shape)}' is invalid for input of size {array.size}")


def _is_view(result: Array, array: Array) -> bool:
    base = result.base
    return not array.size or (base is not None and (base is array or base is array.base))


def _with_shape(input: Tensor, array: Array, name: str) -> Tensor:
    shape = input._array.shape
    return view(input, array, name, lambda grad: reshape(grad, shape))


@operator("reshape", structural=True)
def reshape(input: Tensor, *sizes: Any, shape: Any = None) -> Tensor:
    array = input._array
    result = _reshaped(array, int_list(sizes, shape))
    if _is_view(result, array):
        return _with_shape(input, result, "View")
    shape = array.shape
    return record(wrap(result), "UnsafeView", (input, lambda grad: reshape(grad, shape)))


@operator("Tensor.view", structural=True)
def view_(input: Tensor, *sizes: Any, size: Any = None, dtype: DType | None = None) -> Tensor:
    array = input._array
    if dtype is not None or (sizes and isinstance(sizes[0], DType)):
        return view_of(input, array.view((dtype or sizes[0])._numpy)).detach()
    result = _reshaped(array, int_list(sizes, size))
    if not _is_view(result, array):
        raise RuntimeError(
            "view size is not compatible with input tensor's size and stride (at least one "
            "dimension spans across two contiguous subspaces). Use .reshape(...) instead."
        )
    return _with_shape(input, result, "View")


@operator("Tensor.view_as", structural=True)
def view_as(input: Tensor, other: Tensor) -> Tensor:
    return view_(input, other._array.shape)


@operator("Tensor.reshape_as", structural=True)
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    return reshape(input, other._array.shape)


@operator("flatten", structural=True)
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    shape = input._array.shape
    first, last = wrap_dim(start_dim, len(shape)), wrap_dim(end_dim, len(shape))
    if first > last:
        raise RuntimeError("flatten() has invalid args: start_dim cannot come after end_dim")
    if first == last and shape:
        return input
    return reshape(input, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


@operator("ravel", structural=True)
def ravel(input: Tensor) -> Tensor:
    return view_(input.contiguous(), input._array.size)


@operator("unflatten", structural=True)
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    shape = input._array.shape
    if not sizes:
        raise RuntimeError("unflatten: sizes must be non-empty")
    dim = wrap_dim(dim, len(shape))
    parts = _reshaped(broadcast(np.zeros((), np.int8), (shape[dim],)), int_list(sizes)).shape
    return view_(input, (*shape[:dim], *parts, *shape[dim + 1 :]))


@operator("squeeze", structural=True)
def squeeze(input: Tensor, *dims: Any, dim: Any = None) -> Tensor:
    shape = input._array.shape
    axes: Sequence[int] = range(len(shape))
    if dims or dim is not None:
        axes = [wrap_dim(each, len(shape)) for each in int_list(dims, dim)]
        if len(set(axes)) < len(axes):
            raise RuntimeError("a dim appears multiple times in the list of dims")
    ones = tuple([axis for axis in axes if shape and shape[axis] == 1])
    return _with_shape(input, input._array.squeeze(ones), "SqueezeBackward1")


@operator("unsqueeze", structural=True)
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    array = input._array
    dim = wrap_dim(dim, array.ndim + 1)
    return _with_shape(input, array[(slice(None),) * dim + (None,)], "Unsqueeze")


@operator("Tensor.expand", "broadcast_to", structural=True)
def expand(input: Tensor, *sizes: Any, size: Any = None, implicit: bool = False) -> Tensor:
    array, shape = input._array, int_list(sizes, size)
    if shape != array.shape:
        if shape and min(shape) < 0:
            own = (-1,) * (len(shape) - array.ndim) + array.shape
            shape = tuple([own[at] if n == -1 else n for at, n in enumerate(shape)])
            if min(shape) < 0:
                raise RuntimeError(f"cannot expand {list(array.shape)} to {int_list(sizes, size)}")
        array = broadcast(array, shape)
    return view(input, array, "Expand", unchanged)


@operator("Tensor.expand_as", structural=True)
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    return expand(input, other._array.shape)


@operator("torch.broadcast_tensors", structural=True)
def broadcast_tensors(*tensors: Any) -> tuple[Tensor, ...]:
    if len(tensors) == 1 and isinstance(tensors[0], (tuple, list)):
        tensors = tuple(tensors[0])
    shapes = {each._array.shape for each in tensors}
    if len(shapes) < 2:
        return tensors
    shape = broadcast_shapes(*[each._array.shape for each in tensors])
    return tuple(
        [
            it
            if it._array.shape == shape
            else view(it, broadcast(it._array, shape), "Expand", unchanged)
            for it in tensors
        ]
    )


@operator("torch.broadcast_shapes", "torch._infer_size", structural=True)
def common_shape(*shapes: Any) -> Size:
    listed = [(each,) if isinstance(each, int) else each for each in shapes]
    if any(size < 0 for shape in listed for size in shape):
        raise RuntimeError(f"Trying to create tensor with negative dimension: {shapes}")
    return Size(broadcast_shapes(*listed))


@operator("permute", structural=True)
def permute(input: Tensor, *order: Any, dims: Any = None) -> Tensor:
    rank = input._array.ndim
    axes = [wrap_dim(dim, rank) for dim in int_list(order, dims)]
    if sorted(axes) != list(range(rank)):
        raise RuntimeError(f"permute(): {axes} is not an ordering of {rank} dimensions")

    def backward(grad: Tensor) -> Tensor:
        return permute(grad, sorted(range(rank), key=axes.__getitem__))

    return view(input, input._array.transpose(axes), "Permute", backward)


@operator("transpose", structural=True)
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    array = input._array
    a, b = wrap_dim(dim0, array.ndim), wrap_dim(dim1, array.ndim)
    swapped = array.swapaxes(a, b) if array.ndim else array
    return view(input, swapped, "Transpose", lambda grad: transpose(grad, a, b))


operator("swapdims", structural=True)(lambda input, dim0, dim1: transpose(input, dim0, dim1))
operator("swapaxes", structural=True)(lambda input, axis0, axis1: transpose(input, axis0, axis1))


@operator("t", structural=True)
def t(input: Tensor) -> Tensor:
    if input._array.ndim > 2:
        raise RuntimeError(f"t() expects a tensor with <= 2 dimensions, but self is {input.ndim}D")
    return view(input, input._array.T, "T", t)


@operator("movedim", "moveaxis", structural=True)
def movedim(input: Tensor, source: Any, destination: Any) -> Tensor:
    rank = input._array.ndim
    old, new = ([wrap_dim(dim, rank) for dim in int_list((it,))] for it in (source, destination))
    if not len(set(old)) == len(old) == len(new) == len(set(new)):
        raise RuntimeError(f"movedim: Invalid source or destination dims: {source}, {destination}")
    order = [axis for axis in range(rank) if axis not in old]
    for to, axis in sorted(zip(new, old, strict=True)):
        order.insert(to, axis)
    return permute(input, order[:rank])


@tensor_property("T")
def reversed_dims(input: Tensor) -> Tensor:
    return view(input, input._array.T, "Permute", reversed_dims)


@tensor_property("mT")
def matrices_transposed(input: Tensor) -> Tensor:
    if input._array.ndim == 1:
        raise RuntimeError("tensor.mT is only supported on matrices or batches of matrices")
    return transpose(input, -2, -1) if input._array.ndim else input


@operator("adjoint", structural=True)
def adjoint(input: Tensor) -> Tensor:
    return matrices_transposed(input).conj()


@tensor_property("H")
def hermitian(input: Tensor) -> Tensor:
    if input._array.ndim not in (0, 2):
        raise RuntimeError("tensor.H is only supported on matrices (2-D tensors)")
    return adjoint(input)


tensor_property("mH")(adjoint)


def strided_view(input: Tensor, array: Array, name: str) -> Tensor:
    """For a view that no simpler operator undoes."""
    if not is_tracking(input):
        return view_of(input, array)
    geometries = Geometry.of(array, input._array), Geometry.of(input._array)
    return view(input, array, name, lambda grad: scattered(grad, *geometries))


def _restrided(input: Tensor, name: str, select: Callable[[Array], Array]) -> Tensor:
    """`select` makes the view from any array of the input's shape."""
    shape = input._array.shape

    def backward(grad: Tensor) -> Tensor:
        dense = np.empty(shape, grad._array.dtype)
        return scattered(grad, Geometry.of(select(dense), dense), Geometry.of(dense))

    return view(input, select(input._array), name, backward)


@operator("diagonal", structural=True)
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    a, b = wrap_dim(dim1, input._array.ndim), wrap_dim(dim2, input._array.ndim)
    if a == b:
        raise RuntimeError(f"diagonal dimensions cannot be identical {dim1}, {dim2}")

    def select(array: Array) -> Array:
        result = array.diagonal(offset, a, b)
        result.flags.writeable = array.flags.writeable
        return result

    return _restrided(input, "Diagonal", select)


@operator("linalg.diagonal", structural=True)
def matrix_diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return diagonal(A, offset, dim1, dim2)


@operator("Tensor.unfold", structural=True)
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    own = input._array.shape
    dim, size, step = wrap_dim(dimension, len(own)), as_int(size), as_int(step)
    length = own[dim] if own else 1
    if not 0 <= size <= length or step <= 0:
        raise RuntimeError(f"cannot unfold a size of {length} by size {size} and step {step}")

    def select(array: Array) -> Array:
        if not own:
            return array.reshape(1)[:size]
        shape, strides = [*own, size], [*array.strides, array.strides[dim]]
        shape[dim], strides[dim] = (length - size) // step + 1, strides[dim] * step
        return strided(array, shape, strides)

    return _restrided(input, "Unfold", select)


def in_storage(
    array: Array, size: Sequence[int], stride: Sequence[int], offset: int | None
) -> Array:
    """Strides and the offset count elements, the offset from the start of the storage."""
    size, stride = int_list(size), int_list(stride)
    if len(size) != len(stride) or min((*size, *stride, offset or 0)) < 0:
        raise RuntimeError(f"invalid size {size}, stride {stride} or storage offset {offset}")
    shift = 0 if offset is None else offset * array.itemsize - memory(array)[1]
    return strided(array, size, [step * array.itemsize for step in stride], shift)


@operator("as_strided", structural=True)
def as_strided(input: Tensor, size: Any, stride: Any, storage_offset: int | None = None) -> Tensor:
    return strided_view(input, in_storage(input._array, size, stride, storage_offset), "AsStrided")


def _changing_metadata(name: str, function: Callable[..., Tensor]) -> None:
    def in_place(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        is_tracked = check_writable(input, may_overlap=True)
        old = wrap(input._array)
        old._counter, old._node, old._view = input._counter, input._node, input._view
        result = function(old, *args, **kwargs)
        input._array = result._array
        if is_tracked:
            input._node = result._node
        elif input._node is not None and not thread.records:
            input.data = input.data  # so that its gradient takes the new shape
        input._counter[0] += 1
        return input

    operator(f"{name}_" if name == "as_strided" else f"Tensor.{name}_", structural=True)(in_place)


for _name in ("squeeze", "unsqueeze", "transpose", "swapdims", "swapaxes", "t", "as_strided"):
    _changing_metadata(_name, getattr(Tensor, _name))

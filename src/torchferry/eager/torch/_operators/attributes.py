"""What a tensor says of its own shape, type and memory."""

from __future__ import annotations

from typing import Any

from .._core import Size, Tensor, operator, wrap_dim
from .._core.strides import address, memory


def size(self: Tensor, dim: int | None = None) -> Any:
    shape = self._array.shape
    if dim is None:
        return tuple.__new__(Size, shape)
    if not shape:
        raise IndexError(f"Dimension specified as {dim} but tensor has no dimensions")
    return shape[wrap_dim(dim, len(shape))]


Tensor.size = size  # type: ignore[attr-defined]


@operator("Tensor.stride", structural=True)
def stride(input: Tensor, dim: int | None = None) -> Any:
    array = input._array
    strides = [step // array.itemsize for step in array.strides]
    # NumPy leaves any stride on an axis that is never stepped along.
    dense = 1
    for axis in reversed(range(array.ndim)):
        if array.flags.c_contiguous or (array.shape[axis] == 1 and not strides[axis]):
            strides[axis] = dense
        dense = strides[axis] * max(array.shape[axis], 1)
    if dim is not None and not strides:
        raise IndexError(f"Dimension specified as {dim} but tensor has no dimensions")
    return tuple(strides) if dim is None else strides[wrap_dim(dim, array.ndim)]


@operator("Tensor.storage_offset", structural=True)
def storage_offset(input: Tensor) -> int:
    return memory(input._array)[1] // input._array.itemsize


@operator("Tensor.data_ptr", structural=True)
def data_ptr(input: Tensor) -> int:
    return address(input._array) if input._array.size else 0


@operator("Tensor.is_set_to", structural=True)
def is_set_to(input: Tensor, tensor: Tensor) -> bool:
    ours, theirs = ((data_ptr(it), it._array.shape, stride(it)) for it in (input, tensor))
    return ours == theirs


_FACTS: dict[str, Any] = {
    "torch.numel": lambda input: input._array.size,
    "Tensor.element_size": lambda input: input._array.itemsize,
    "is_floating_point": lambda input: input._dtype.is_floating_point,
    "is_complex": lambda input: input._dtype.is_complex,
    "is_signed": lambda input: input._dtype.is_signed,
    "is_same_size": lambda input, other: input._array.shape == other._array.shape,
    "is_distributed": lambda input: False,
    "get_device": lambda input: -1,
    "Tensor.is_pinned": lambda input: False,
    "Tensor.is_shared": lambda input: False,
    "Tensor.has_names": lambda input: False,
    "Tensor.dense_dim": lambda input: input._array.ndim,
    "Tensor.sparse_dim": lambda input: 0,
    "Tensor.to_dense": lambda input: input,
}
for _name, _fact in _FACTS.items():
    operator(_name, structural=True)(_fact)

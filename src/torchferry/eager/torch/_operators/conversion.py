"""Copies, casts and fills."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core import (
    DType,
    Tensor,
    as_dtype,
    assign,
    broadcast,
    cast,
    check_placement,
    check_writable,
    checked_scalar,
    dtypes,
    int_list,
    operator,
    record,
    record_write,
    result_type,
    unchanged,
    wrap,
    zeroed,
)
from .._core.placement import CPU, axis_order, contiguous_format, preserve_format
from .._core.placement import device as Device
from .._core.strides import empty_in_order, kept_order, memory
from .views import in_storage


@operator("clone", structural=True)
def clone(input: Tensor, *, memory_format: Any = None) -> Tensor:
    array = input._array
    if memory_format is None or memory_format is preserve_format:
        copy = array.copy(kept_order(array))
    else:
        copy = empty_in_order(array.shape, axis_order(memory_format, array.ndim), array.dtype)
        copy[...] = array
    return record(wrap(copy), "Clone", (input, unchanged))


@operator("Tensor.is_contiguous", structural=True)
def is_contiguous(input: Tensor, memory_format: Any = contiguous_format) -> bool:
    array = input._array
    if memory_format is contiguous_format or memory_format is preserve_format:
        return array.flags.c_contiguous
    try:
        return array.transpose(axis_order(memory_format, array.ndim)).flags.c_contiguous
    except RuntimeError:  # its rank is not the format's
        return False


@operator("Tensor.contiguous", structural=True)
def contiguous(input: Tensor, memory_format: Any = contiguous_format) -> Tensor:
    if input._array.flags.c_contiguous and memory_format is contiguous_format:
        return input
    return (
        input if is_contiguous(input, memory_format) else clone(input, memory_format=memory_format)
    )


@operator("nn._parse_to", structural=True)
def parse_to(
    *args: Any,
    device: Any = None,
    dtype: Any = None,
    non_blocking: bool = False,
    memory_format: Any = None,
    tensor: Tensor | None = None,
) -> tuple[Device | None, DType | None, bool, Any]:
    for given in args if tensor is None else (tensor, *args):
        if isinstance(given, Tensor):
            device, dtype = CPU, given._dtype
        elif isinstance(given, (DType, type)):
            dtype = given
        elif isinstance(given, bool):
            non_blocking = given
        elif isinstance(given, (str, int, Device)):
            device = given
        elif given is not None:
            raise TypeError(f"to() received an invalid argument: {type(given).__name__}")
    if device is not None and device is not CPU:
        device = Device(device)
    return device, dtype and as_dtype(dtype), non_blocking, memory_format


@operator("Tensor.to", structural=True)
def to(input: Tensor, *args: Any, copy: bool = False, **options: Any) -> Tensor:
    if len(args) == 1 and type(args[0]) is DType and not options and not copy:
        return cast(input, args[0])
    if [type(each) for each in args[-2:]] == [bool, bool]:
        args, copy = args[:-1], args[-1]
    where, dtype, _, memory_format = parse_to(*args, **options)
    check_placement(where)
    result = cast(input, dtype or input._dtype)
    if copy and result is input:
        return clone(input, memory_format=memory_format)
    return result if memory_format is None else contiguous(result, memory_format)


def _cast_method(name: str, dtype: DType) -> None:
    def method(input: Tensor, memory_format: Any = None) -> Tensor:
        result = cast(input, dtype)
        return result if memory_format is None else contiguous(result, memory_format)

    operator(f"Tensor.{name}", structural=True)(method)


for _name in [
    "bool",
    "short",
    "int",
    "long",
    "half",
    "bfloat16",
    "float",
    "double",
    "cfloat",
    "cdouble",
]:
    _cast_method(_name, dtypes.NAMED[_name])
_cast_method("cfloat", dtypes.complex64)
_cast_method("cdouble", dtypes.complex128)
_cast_method("byte", dtypes.uint8)
_cast_method("char", dtypes.int8)


@operator("Tensor.type_as", structural=True)
def type_as(input: Tensor, other: Tensor) -> Tensor:
    return cast(input, other._dtype)


@operator("Tensor.cpu", structural=True)
def cpu(input: Tensor, memory_format: Any = None) -> Tensor:
    return to(input, memory_format=memory_format)


@operator("torch.result_type", structural=True)
def common_type(tensor: Any, other: Any) -> DType:
    return result_type(tensor, other)


@operator("Tensor.copy_", structural=True)
def copy_(input: Tensor, other: Any, non_blocking: bool = False) -> Tensor:
    if not isinstance(other, Tensor):
        return fill_(input, other)
    if other._array.shape != input._array.shape:
        broadcast(other._array, input._array.shape)  # for PyTorch's error, if it does not fit
    return assign(input, other)


@operator("fill_", structural=True)
def fill_(input: Tensor, value: Any) -> Tensor:
    is_tracked = check_writable(input, value, may_overlap=True)
    if not isinstance(value, Tensor):
        input._array[...] = checked_scalar(value, input._dtype)
    elif value._array.ndim:
        raise RuntimeError("fill_ only supports 0-dimension value tensor")
    else:
        input._array[...] = dtypes.converted(value._array, input._dtype)
    if is_tracked:
        return record_write(input, "Fill", (input, zeroed), (value, unchanged))
    input._counter[0] += 1
    return input


@operator("torch.fill", structural=True)
def fill(input: Tensor, value: Any) -> Tensor:
    return fill_(clone(input), value)


@operator("zero_", structural=True)
def zero_(input: Tensor) -> Tensor:
    return fill_(input, 0)


@operator("Tensor.resize_", structural=True)
def resize_(input: Tensor, *sizes: Any, size: Any = None, memory_format: Any = None) -> Tensor:
    array, shape = input._array, int_list(sizes, size)
    if shape == array.shape and memory_format is None:
        return input
    if input.requires_grad:
        raise RuntimeError("cannot resize variables that require grad")
    fresh = empty_in_order(shape, axis_order(memory_format, len(shape)), array.dtype)
    spanned, start = memory(array)
    room = (spanned.size - start) // array.itemsize
    if fresh.size <= room:
        fresh = in_storage(array, shape, wrap(fresh).stride(), None)
    elif room:
        if input._view is not None:
            raise NotImplementedError("resize_ of a view beyond the memory that it shares")
        in_storage(fresh, (room,), (1,), None)[...] = in_storage(array, (room,), (1,), None)
    input._array = fresh
    input._counter[0] += 1
    return input


@operator("resize_as_", structural=True)
def resize_as_(input: Tensor, the_template: Tensor, memory_format: Any = None) -> Tensor:
    return resize_(input, the_template._array.shape, memory_format=memory_format)


@operator("Tensor.apply_", structural=True)
def apply_(input: Tensor, callable: Any) -> Tensor:
    if input.requires_grad:
        raise RuntimeError("Can't call apply_() on Variable that requires grad.")
    values = [callable(value) for value in input.reshape(-1).tolist()]
    return assign(input, wrap(np.reshape(values, input._array.shape)))


@operator("Tensor.map_", structural=True)
def map_(input: Tensor, tensor: Tensor, callable: Any) -> Tensor:
    if input.requires_grad or tensor.requires_grad:
        raise RuntimeError("Can't call map_() on Variable that requires grad.")
    if tensor._dtype is not input._dtype:
        raise TypeError(f"map_: expected {input._dtype} for 'other' (got {tensor._dtype})")
    others = iter(tensor.expand(input.shape).reshape(-1).tolist())
    return apply_(input, lambda value: callable(value, next(others)))


@operator("Tensor.module_load", structural=True)
def module_load(input: Tensor, other: Tensor, assign: bool = False) -> Tensor:
    return (other if assign else copy_(input, other)).detach()


@operator("Tensor.set_", structural=True)
def set_(
    input: Tensor, source: Any = None, storage_offset: int = 0, size: Any = None, stride: Any = None
) -> Tensor:
    """`source` is a tensor or a storage."""
    if check_writable(input, source, may_overlap=True):
        raise NotImplementedError("set_ on tensors that require a gradient")
    if source is None:
        array = np.empty(0, input._array.dtype)
    elif isinstance(source, Tensor):
        if source._dtype is not input._dtype:
            raise RuntimeError(f"Could not set tensor of {source._dtype} to one of {input._dtype}")
        array = source._array
    else:
        array = source.untyped()._bytes.view(input._array.dtype)
    if size is not None:
        dense = wrap(np.empty(int_list(size), bool)).stride() if stride is None else stride
        array = in_storage(array, size, dense, storage_offset)
    input.data = wrap(array)
    input._counter[0] += 1
    return input

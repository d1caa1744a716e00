"""Arrays as positions in memory: what PyTorch calls storage, offset and strides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from .dtypes import BY_NUMPY, Array, bfloat16, converted, float32


def address(array: Array) -> int:
    return array.__array_interface__["data"][0]


def _extent(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> int:
    """The bytes from the first element to the end of the last."""
    if 0 in shape:
        return 0
    return sum((size - 1) * step for size, step in zip(shape, strides, strict=True)) + itemsize


class _Span:
    """Shows NumPy the bytes that an array with gaps spans, and keeps them alive."""

    def __init__(self, array: Array) -> None:
        self.base = array
        self.__array_interface__ = {
            "data": array.__array_interface__["data"],
            "shape": (_extent(array.shape, array.strides, array.itemsize),),
            "typestr": "|u1",
            "version": 3,
        }


class _Borrowed:
    def __init__(self, array: Array) -> None:
        self.lender = array
        self.__array_interface__ = array.__array_interface__


def borrowed(array: Array) -> Array:
    """The same memory, as its own owner: what lies around it is no part of the storage."""
    return array.view(np.ndarray) if array.base is None else np.asarray(_Borrowed(array))


def owner(array: Array) -> Array:
    """The array that this one is a view of, or itself."""
    found: Any = array
    while True:
        base = found.base.base if isinstance(found.base, _Span) else found.base
        if not isinstance(base, np.ndarray):
            return found
        found = base


def memory(array: Array) -> tuple[Array, int]:
    """All the bytes that the array's owner spans, and where among them the array starts."""
    whole = owner(array)
    spanned = np.asarray(_Span(whole))
    return spanned, min(max(address(array) - address(whole), 0), len(spanned))


def strided(array: Array, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Array:
    """A view from `offset` bytes past the array's start. NumPy checks that it is in bounds."""
    if 0 in shape:
        return np.empty(shape, array.dtype)
    if array.flags.forc and array.size and not offset:
        try:
            return np.ndarray(shape, array.dtype, array, 0, strides)
        except ValueError:  # it reaches past this array, which may be part of a larger one
            pass
    spanned, start = memory(array)
    if (
        start + offset < 0
        or start + offset + _extent(shape, strides, array.itemsize) > spanned.size
    ):
        raise RuntimeError(f"a view of size {list(shape)} is out of bounds for its storage")
    return np.ndarray(shape, array.dtype, spanned, start + offset, strides)


def broadcast(array: Array, shape: tuple[int, ...]) -> Array:
    """As np.broadcast_to, but writable and four times as quick."""
    own = array.shape
    added = len(shape) - len(own)
    if added < 0:
        raise RuntimeError(f"cannot expand a tensor of size {list(own)} to {list(shape)}")
    strides = [0] * added + list(array.strides)
    for at, size in enumerate(own, added):
        if size != shape[at]:
            if size != 1:
                raise RuntimeError(
                    f"The expanded size of the tensor ({shape[at]}) must match the existing size "
                    f"({size}) at non-singleton dimension {at}.  Target sizes: {list(shape)}.  "
                    f"Tensor sizes: {list(own)}"
                )
            strides[at] = 0
    return strided(array, shape, strides)


def repeats_elements(array: Array) -> bool:
    return 0 in array.strides and any(
        size > 1 and not step and array.size
        for size, step in zip(array.shape, array.strides, strict=True)
    )


def kept_order(array: Array) -> Literal["C", "K"]:
    """For a copy with PyTorch's `preserve_format`."""
    return "C" if 0 in array.strides or array.flags.c_contiguous else "K"


def empty_in_order(shape: Sequence[int], order: Sequence[int], dtype: Any) -> Array:
    """`order` lists the axes from the longest stride to the shortest."""
    inverse = sorted(range(len(order)), key=order.__getitem__)
    return np.empty([shape[axis] for axis in order], dtype).transpose(inverse)


class Geometry(NamedTuple):
    """Where an array's elements lie, in bytes from some start."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: np.dtype[Any]

    @staticmethod
    def of(array: Array, start: Array | None = None) -> Geometry:
        offset = 0 if start is None or not array.size else address(array) - address(start)
        return Geometry(array.shape, array.strides, offset, array.dtype)

    @property
    def end(self) -> int:
        return self.offset + _extent(self.shape, self.strides, self.dtype.itemsize)

    @property
    def overlaps(self) -> bool:
        """Whether two elements may share memory."""
        reach = self.dtype.itemsize
        for step, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size > 1 and step < reach:
                return 0 not in self.shape
            reach += (size - 1) * step
        return False

    def over(self, buffer: Array, start: int = 0) -> Array:
        if 0 in self.shape:
            return np.zeros(self.shape, self.dtype)
        return np.ndarray(self.shape, self.dtype, buffer, self.offset - start, self.strides)

    def widened(self) -> Geometry:
        """From bfloat16 to float32."""
        strides = tuple(2 * step for step in self.strides)
        return Geometry(self.shape, strides, 2 * self.offset, float32._numpy)


def restrided(array: Array, source: Geometry, target: Geometry) -> Array:
    if source.dtype == bfloat16._numpy:
        wide = restrided(converted(array, float32), source.widened(), target.widened())
        return converted(wide, bfloat16)
    start = min(source.offset, target.offset)
    size = max(source.end, target.end) - start
    buffer = np.zeros(-(-size // 16) * 16, np.uint8)
    array = converted(array, BY_NUMPY[source.dtype])
    if source.overlaps:
        itemsize = source.dtype.itemsize
        grids = np.indices(source.shape, sparse=True)
        steps = sum(grid * step for grid, step in zip(grids, source.strides, strict=True))
        np.add.at(buffer.view(source.dtype), (steps + source.offset - start) // itemsize, array)
    else:
        source.over(buffer, start)[...] = array
    read = target.over(buffer, start)
    return read if read.flags.c_contiguous and 2 * read.nbytes >= size else read.copy()

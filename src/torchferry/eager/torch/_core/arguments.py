"""Reading operators' arguments by PyTorch's rules: numbers, dimensions, shapes and promotion."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from operator import index as as_int
from typing import Any

import numpy as np

from . import dtypes
from .aliasing import unchanged
from .dtypes import FLOATING, INTEGER, Array, converted, dtype, outranking, promote_types
from .graph import record
from .tensor import Tensor, wrap

Number = bool | int | float | complex
Operand = Tensor | Number
Dims = int | Sequence[int] | None

RETURN_TYPES: dict[str, Any] = {}


class BadValue(ValueError):
    """For where PyTorch raises ValueError. Any other that leaves an operator is NumPy's, and
    becomes the RuntimeError that PyTorch would raise."""


def return_type(name: str, *fields: str) -> Any:
    """The named tuple torch.return_types.NAME."""

    def show(self: Any) -> str:
        lines = ",\n".join(f"{field}={getattr(self, field)!r}" for field in fields)
        return f"torch.return_types.{name}(\n{lines})"

    if name not in RETURN_TYPES:
        made: Any = collections.namedtuple(name, fields, module="torch.return_types")  # type: ignore[misc]
        made.__repr__ = show  # type: ignore[method-assign]
        RETURN_TYPES[name] = made
    return RETURN_TYPES[name]


def number(value: Any) -> Any:
    """One of Python's numbers, from one of NumPy's or a tensor of one element too."""
    if type(value) in (float, int, bool, complex):
        return value
    if isinstance(value, (Tensor, np.number, np.bool_)):
        return value.item()
    for kind in (int, float, complex):
        if isinstance(value, kind):
            return kind(value)  # type: ignore[arg-type]
    raise TypeError(f"expected a Tensor or a number, not {type(value).__name__}")


def wrap_dim(dim: int, rank: int) -> int:
    """From 0 up. A tensor of rank 0 takes 0 and -1."""
    rank = rank or 1
    if type(dim) is not int:
        dim = as_int(dim)
    if not -rank <= dim < rank:
        raise IndexError(
            f"Dimension out of range (expected to be in range of [{-rank}, {rank - 1}], "
            f"but got {dim})"
        )
    return dim + rank if dim < 0 else dim


def wrap_dims(dims: Dims, rank: int) -> tuple[int, ...]:
    """The axes that a reduction covers: all for None or an empty list, and none at rank 0."""
    if isinstance(dims, (tuple, list)) and dims:
        axes = tuple([wrap_dim(dim, rank) for dim in dims])
        if len(set(axes)) < len(axes):
            raise RuntimeError(f"a dim appears multiple times in the list of dims {list(dims)}")
    elif dims is None or isinstance(dims, (tuple, list)):
        return tuple(range(rank))
    else:
        axes = (wrap_dim(dims, rank),)  # type: ignore[arg-type]
    return axes if rank else ()


def int_list(given: Sequence[Any], by_name: Any = None) -> tuple[int, ...]:
    """From `*size`, which holds integers or one sequence of them, or else from `size=`."""
    if by_name is not None:
        given = (by_name,)
    if len(given) == 1 and isinstance(given[0], (tuple, list)):
        given = given[0]
    return tuple(map(as_int, given))


def result_type(*operands: Any) -> dtype:
    """Tensors with dimensions outrank those without, which outrank numbers."""
    tiers: list[dtype | None] = [None, None, None]
    for operand in operands:
        if isinstance(operand, Tensor):
            tier, own = 0 if operand._array.ndim else 1, operand._dtype
        else:
            tier, own = 2, dtypes.of_number(number(operand))
        known = tiers[tier]
        tiers[tier] = own if known is None or known is own else promote_types(known, own)
    found = outranking(tiers[0], outranking(tiers[1], tiers[2]))
    assert found is not None
    return found


def cast(tensor: Tensor, to: dtype) -> Tensor:
    if tensor._dtype is to:
        return tensor
    return record(wrap(converted(tensor._array, to)), "ToCopy", (tensor, unchanged))


def floating(tensor: Tensor) -> Tensor:
    """Integers and booleans become the default type."""
    return tensor if tensor._dtype._category >= FLOATING else cast(tensor, dtypes.default)


def scalar_array(value: Any, to: dtype) -> Array:
    """A number as an array of rank 0. An integer wraps, as in PyTorch's arithmetic."""
    value = number(value)
    if type(value) is float and to._numpy.kind in "fc":
        return np.array(value, to._numpy)
    array = np.array(value)
    if array.dtype == object:
        raise OverflowError("int too big to convert")
    return converted(array, to)


def checked_scalar(value: Any, to: dtype) -> Array:
    """As `scalar_array`, for a value that is stored and so must fit."""
    value = number(value)
    fits = True
    if isinstance(value, complex) and not to.is_complex:
        fits, value = to is dtypes.bool or not value.imag, value.real or value.imag
    if to._category == INTEGER:
        limits = np.iinfo(to._numpy)
        least = limits.min if to.is_signed or isinstance(value, float) else -limits.max
        fits = fits and least <= value <= limits.max
    elif to._category == FLOATING and to is not dtypes.float64 and abs(value) > 65504:
        fits = fits and not dtypes.finfo(to).max < abs(value) < float("inf")
    if not fits:
        raise RuntimeError(f"value cannot be converted to type {to._name} without overflow")
    return scalar_array(value, to)


def array_as(operand: Any, to: dtype) -> Array:
    if isinstance(operand, Tensor):
        return operand._array if operand._dtype is to else converted(operand._array, to)
    return scalar_array(operand, to)


def promoted(a: Any, b: Any, as_float: bool = False) -> tuple[Any, Any]:
    """Two operands' arrays, in their common type. A number beside floats stays a number."""
    if isinstance(a, Tensor):
        own = a._dtype
        if own._category >= FLOATING:
            if type(b) is float or type(b) is int:
                return a._array, b
            if isinstance(b, Tensor) and b._dtype is own:
                return a._array, b._array
    elif type(a) in (float, int) and isinstance(b, Tensor) and b._dtype._category >= FLOATING:
        return a, b._array
    common = result_type(a, b)
    if as_float and common._category < FLOATING:
        common = dtypes.default
    return array_as(a, common), array_as(b, common)


def as_tensors(*operands: Any, as_float: bool = False) -> list[Tensor]:
    """Tensors and numbers as tensors of their common type, with their history."""
    common = result_type(*operands)
    if as_float and common._category < FLOATING:
        common = dtypes.default
    return [
        cast(each, common) if isinstance(each, Tensor) else wrap(scalar_array(each, common))
        for each in operands
    ]


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    longest: Sequence[int] = max(shapes, key=len, default=())
    result = list(longest)
    for shape in shapes:
        for at, size in enumerate(shape, len(result) - len(shape)):
            if size != result[at] and size != 1:
                if result[at] != 1:
                    raise RuntimeError(
                        f"The size of tensor a ({result[at]}) must match the size of tensor b "
                        f"({size}) at non-singleton dimension {at}"
                    )
                result[at] = size
    return tuple(result)


def conjugate(operand: Any) -> Any:
    """Of a tensor or a number; itself if it is real."""
    if isinstance(operand, Tensor):
        return operand.conj() if operand._dtype.is_complex else operand
    return operand.conjugate()


def require_tensor(name: str, *one_of: Any) -> None:
    if not any(isinstance(each, Tensor) for each in one_of):
        raise TypeError(f"{name}(): expected a Tensor, not {type(one_of[0]).__name__}")


def require_floating(name: str, tensor: Tensor, *, or_complex: bool = False) -> None:
    kind = tensor._dtype
    if not kind.is_floating_point and not (or_complex and kind.is_complex):
        raise NotImplementedError(f"\"{name}\" not implemented for '{dtypes.SCALAR_NAMES[kind]}'")


def require_real(name: str, *operands: Any) -> None:
    for operand in operands:
        if operand._dtype.is_complex if isinstance(operand, Tensor) else type(operand) is complex:
            raise NotImplementedError(f'"{name}" not implemented for complex tensors')

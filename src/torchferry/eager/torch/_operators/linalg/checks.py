"""What the matrix operators ask of their inputs, and how they report a failure."""

from __future__ import annotations

import numpy as np

from ..._core import Array, Tensor, broadcast_shapes, dtypes

_TYPES = (dtypes.float32, dtypes.float64, dtypes.complex64, dtypes.complex128)


class _LinAlgError(RuntimeError):
    __module__ = "torch._C"


LinAlgError = _LinAlgError


def type_name(tensor: Tensor) -> str:
    return dtypes.SCALAR_NAMES[tensor._dtype]


def check_inexact(name: str, tensor: Tensor) -> None:
    if tensor._dtype._category < dtypes.FLOATING:
        raise RuntimeError(
            f"{name}: Expected a floating point or complex tensor as input. Got {type_name(tensor)}"
        )


def check_rank(name: str, tensor: Tensor, label: str = "A") -> None:
    if tensor._array.ndim < 2:
        raise RuntimeError(f"{name}: The input tensor {label} must have at least 2 dimensions.")


def check_square_shape(name: str, tensor: Tensor) -> None:
    check_rank(name, tensor)
    rows, columns = tensor._array.shape[-2:]
    if rows != columns:
        raise RuntimeError(
            f"{name}: A must be batches of square matrices, "
            f"but they are {rows} by {columns} matrices"
        )


def check_matrices(name: str, tensor: Tensor) -> None:
    check_rank(name, tensor)
    if tensor._dtype not in _TYPES:
        check_inexact(name, tensor)
        raise NotImplementedError(
            f"{name}: Low precision dtypes not supported. Got {type_name(tensor)}"
        )


def check_square(name: str, tensor: Tensor) -> None:
    shape = tensor._array.shape
    if len(shape) < 2 or shape[-1] != shape[-2] or tensor._dtype not in _TYPES:
        check_square_shape(name, tensor)
        check_matrices(name, tensor)


def check_same_type(name: str, A: Tensor, B: Tensor) -> None:
    if A._dtype is not B._dtype:
        raise RuntimeError(
            f"{name}: Expected A and B to have the same dtype, but found A of type "
            f"{type_name(A)} and B of type {type_name(B)} instead"
        )


def check_system(name: str, A: Tensor, B: Tensor, left: bool = True) -> None:
    check_square(name, A)
    check_rank(name, B, "B")
    check_same_type(name, A, B)
    a, b = A._array.shape, B._array.shape
    if a[-1] != b[-2 if left else -1]:
        raise RuntimeError(
            f"{name}: Incompatible shapes of A and B for the equation "
            f"{'AX' if left else 'XA'} = B ({a[-2]}x{a[-1]} and {b[-2]}x{b[-1]})"
        )
    if a[:-2] != b[:-2]:
        broadcast_shapes(a[:-2], b[:-2])


def check_infos(
    name: str, infos: Array, message: str, error: type[Exception] = LinAlgError
) -> None:
    """Raises for the first that is not zero, which the message may hold as {0}."""
    if infos.any() if infos.ndim else infos:
        at = np.flatnonzero(infos)[0]
        place = f"(Batch element {at}): " if infos.ndim else ""
        raise error(f"{name}: {place}{message.format(infos.flat[at])}")


def has_vectors(A: Tensor, B: Tensor) -> bool:
    """Whether the right-hand side is a vector, or one for each matrix."""
    return B._array.ndim == 1 or B._array.shape == A._array.shape[:-1]

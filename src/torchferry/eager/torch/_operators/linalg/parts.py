"""Small steps that the matrix operators and their derivatives share."""

from __future__ import annotations

import math
from typing import NoReturn

import numpy as np

from ..._core import Tensor, cast, dtypes, wrap


def identity(like: Tensor, rows: int, columns: int | None = None) -> Tensor:
    return wrap(np.eye(rows, columns, dtype=like._array.dtype))


def diagonal_of(matrices: Tensor) -> Tensor:
    return matrices.diagonal(0, -2, -1)


def with_diagonal(matrices: Tensor, diagonal: Tensor | None) -> Tensor:
    """None stands for zeros."""
    is_off = wrap(~np.eye(matrices._array.shape[-1], dtype=bool))
    return matrices.where(is_off, 0 if diagonal is None else diagonal.unsqueeze(-1))


def times_adjoint(left: Tensor, right: Tensor, rank: int) -> Tensor:
    """left @ right.mH, as the gradient of a tensor of this rank. That of a single matrix is summed
    over the batch by the product itself."""
    *batch, rows, columns = left._array.shape
    if rank > 2 or not batch:
        return left @ right.mH
    depth = math.prod(batch) * columns
    return left.mT.reshape(depth, rows).mT @ right.mH.reshape(depth, rows)


def widened(tensor: Tensor) -> Tensor:
    return cast(tensor, dtypes.complex128 if tensor._dtype.is_complex else dtypes.float64)


def no_derivative(*given: object) -> NoReturn:
    """Stands for a derivative. What is saved for it is the operator's name."""
    raise NotImplementedError(f"the derivative for '{given[-1]}' is not implemented.")

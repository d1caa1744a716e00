"""Products other than matmul and einsum, and the trace."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .._core import Tensor, cast, conjugate, dtypes, operator, wrap, wrap_dim
from .joining import cat, stack
from .linalg.checks import check_inexact, check_same_type


@operator("trace")
def trace(input: Tensor) -> Tensor:
    if input._array.ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, but got tensor with dim {input.dim()}")
    if input._dtype is dtypes.bool:
        raise NotImplementedError("\"trace\" not implemented for 'Bool'")
    return input.diagonal().sum()


@operator("kron")
def kron(input: Tensor, other: Tensor) -> Tensor:
    rank = max(input._array.ndim, other._array.ndim)
    first, second = ((1,) * (rank - each.dim()) + each._array.shape for each in (input, other))
    outer = input.reshape([extent for size in first for extent in (size, 1)])
    inner = other.reshape([extent for size in second for extent in (1, size)])
    shape = [a * b for a, b in zip(first, second, strict=True)]
    return (outer * inner).contiguous().view(shape)


@operator("linalg.vecdot")
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    check_inexact("linalg.vecdot", x)
    check_same_type("linalg.vecdot", x, y)
    return (conjugate(x) * y).sum(dim)


@operator("linalg.cross")
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    if input._array.ndim != other._array.ndim:
        raise RuntimeError("linalg.cross: inputs must have the same number of dimensions.")
    if input.size(dim) != 3 or other.size(dim) != 3:
        raise RuntimeError(
            f"linalg.cross: inputs dimension {dim} must have length 3. "
            f"Got {input.size(dim)} and {other.size(dim)}"
        )
    check_same_type("linalg.cross", input, other)
    if input._dtype is dtypes.bool:
        raise NotImplementedError("\"cross\" not implemented for 'Bool'")
    a, b = input.unbind(dim), other.unbind(dim)
    parts = [a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return stack(parts, wrap_dim(dim, input.dim())).contiguous()


@operator("cross")
def _old_cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        if 3 not in input.shape:
            raise RuntimeError("no dimension of size 3 in input")
        dim = input.shape.index(3)
    return cross(input, other, dim=dim)


def _cheapest_splits(sizes: Sequence[int]) -> dict[tuple[int, int], int]:
    """For each run of a chain of matrices, where its last product is."""
    count = len(sizes) - 1
    costs, splits = {(at, at + 1): 0 for at in range(count)}, {}
    for length in range(2, count + 1):
        for first in range(count - length + 1):
            end = first + length
            costs[first, end], splits[first, end] = min(
                (
                    costs[first, at]
                    + costs[at, end]
                    + math.prod(sizes[i] for i in (first, at, end)),
                    at,
                )
                for at in range(first + 1, end)
            )
    return splits


@operator("linalg.multi_dot")
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    if len(tensors) < 2:
        raise RuntimeError(f"multi_dot(): expected at least 2 tensors but got {len(tensors)}")
    for at, tensor in enumerate(tensors):
        may_be_vector = at in (0, len(tensors) - 1)
        if tensor._array.ndim not in (2, 2 - may_be_vector):
            ranks = "1D or 2D" if may_be_vector else "2D"
            raise RuntimeError(f"multi_dot(): tensor {at} must be {ranks} but got {tensor.dim()}D")
    sizes = [math.prod(tensors[0].shape[:-1]), *(each.shape[0] for each in tensors[1:])]
    splits = _cheapest_splits([*sizes, math.prod(tensors[-1].shape[1:])])

    def product(first: int, end: int) -> Tensor:
        if end == first + 1:
            return tensors[first]
        return product(first, splits[first, end]) @ product(splits[first, end], end)

    return product(0, len(tensors))


@operator("torch.chain_matmul")
def chain_matmul(*matrices: Tensor) -> Tensor:
    if not matrices or any(each._array.ndim != 2 for each in matrices):
        raise RuntimeError("chain_matmul(): Expected one or more matrices, of 2 dimensions each")
    return multi_dot(matrices) if len(matrices) > 1 else matrices[0].clone()


def _rising_powers(x: Tensor, count: int) -> Tensor:
    if x._dtype._category < dtypes.FLOATING:
        x = cast(x, dtypes.int64)
    ones = wrap(np.ones((*x.shape, min(count, 1)), x._array.dtype))
    powers = x.unsqueeze(-1).expand(*x.shape, max(count - 1, 0)).cumprod(-1)
    return cat([ones, powers], -1).contiguous()


@operator("linalg.vander")
def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    x = x if x._array.ndim else x.unsqueeze(0)
    count = x.shape[-1] if N is None else N
    if count <= 1:
        raise RuntimeError("N must be greater than 1.")
    return _rising_powers(x, count)


@operator("torch.vander")
def _old_vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    if x._array.ndim != 1:
        raise RuntimeError("x must be a one-dimensional tensor.")
    if N is not None and N < 0:
        raise RuntimeError("N must be non-negative.")
    powers = _rising_powers(x, len(x) if N is None else N)
    return powers if increasing else powers.flip(1)

"""Norms of vectors and matrices, and what is measured or rescaled by them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core import (
    Array,
    Dims,
    Tensor,
    as_dtype,
    cast,
    dtypes,
    number,
    operator,
    record,
    wrap,
    wrap_dim,
    wrap_dims,
)
from .linalg.checks import check_inexact, check_rank, check_square, type_name
from .linalg.solving import inv_ex
from .linalg.spectral import svdvals
from .sums import summed

Order = float | str


def norms(array: Array, order: float, axes: tuple[int, ...], keepdim: bool = False) -> Array:
    if order == 2:
        parts = array.real**2 + array.imag**2 if array.dtype.kind == "c" else array * array
        return np.sqrt(summed(np.asarray(parts), axes, keepdim))
    sizes = np.asarray(abs(array), order="C")
    if order == math.inf:
        return np.asarray(sizes.max(axes, keepdims=keepdim, initial=0))
    if order == -math.inf:
        return np.asarray(sizes.min(axes, keepdims=keepdim, initial=math.inf))
    if order == 0:
        return np.asarray((sizes != 0).sum(axes, keepdims=keepdim), sizes.dtype)
    if order == 1:
        return summed(sizes, axes, keepdim)
    return np.asarray(summed(np.asarray(sizes**order), axes, keepdim) ** (1 / order))


def norm_gradient(grad: Tensor, x: Tensor, norm: Tensor, order: float) -> Tensor:
    """The gradient and the norm broadcast against x. Under an infinite order, each of several
    extreme elements gets the whole gradient."""
    result: Tensor
    if order == 0:
        result = x.new_zeros(x.shape)
    elif order == 1:
        result = x.sgn() * grad
    elif order == 2:
        result = grad * _zero_where_zero(x / norm, norm)
    elif math.isinf(order):
        result = x.sgn() * (grad * wrap(_are_extreme(x, norm)))
    elif order < 1:
        result = x.sgn() * _zero_where_zero(x.abs() ** (order - 1), x) * grad * norm ** (1 - order)
    else:
        slope = x.sgn() * x.abs() ** (order - 1) if order < 2 else x * x.abs() ** (order - 2)
        result = slope * _zero_where_zero(grad / norm ** (order - 1), norm)
    return result


def _zero_where_zero(values: Tensor, test: Tensor) -> Tensor:
    return values if test._array.all() else values.masked_fill(wrap(test._array == 0), 0)


def _are_extreme(x: Tensor, norm: Tensor) -> Array:
    return np.asarray((abs(x._array) == norm._array) | np.isnan(x._array))


def _norm_backward(
    grad: Tensor, x: Tensor, norm: Tensor, order: float, axes: tuple[int, ...]
) -> Tensor:
    if 0 < grad._array.ndim < x._array.ndim:
        kept = [1 if axis in axes else size for axis, size in enumerate(x._array.shape)]
        grad, norm = grad.reshape(kept), norm.reshape(kept)
    if math.isinf(order):
        grad = grad / wrap(_are_extreme(x, norm).sum(axes, grad._array.dtype, keepdims=True))
    return norm_gradient(grad, x, norm, order)


def _converted(name: str, x: Tensor, dtype: Any) -> Tensor:
    check_inexact(name, x)
    if dtype is None:
        return x
    wanted = as_dtype(dtype)
    if wanted._category != x._dtype._category:
        kind = "complex for complex" if x._dtype.is_complex else "floating point for real"
        raise RuntimeError(
            f"{name}: dtype should be {kind} inputs, but got {dtypes.SCALAR_NAMES[wanted]}"
        )
    if dtypes.promote_types(x._dtype, wanted) is not wanted:
        raise RuntimeError(
            f"{name}: the dtype of the input ({type_name(x)}) should be convertible without "
            f"narrowing to the specified dtype ({dtypes.SCALAR_NAMES[wanted]})"
        )
    return cast(x, wanted)


@operator("linalg.vector_norm")
def vector_norm(
    input: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    x, order = _converted("linalg.vector_norm", input, dtype), number(ord)
    if isinstance(order, complex):
        raise RuntimeError(
            "linalg.vector_norm: Expected a non-complex scalar as the order of norm."
        )
    shape = x._array.shape
    axes = wrap_dims(dim, len(shape))
    count = math.prod([shape[axis] for axis in axes])
    if not count and (order < 0 or order == math.inf):
        raise RuntimeError(
            f"linalg.vector_norm cannot compute the {order} norm on an empty tensor because the "
            "operation does not have an identity"
        )
    # The power of a lone element could overflow for nothing.
    result = wrap(norms(x._array, 1 if count == 1 and order else order, axes, keepdim))
    return record(result, "LinalgVectorNorm", (x, _norm_backward, x, result, order, axes))


def _extreme(values: Tensor, order: float) -> Tensor:
    """The largest along the last dimension, or the least for a negative order."""
    if order > 0 and not values.shape[-1]:
        return values.sum(-1)
    return values.amax(-1) if order > 0 else values.amin(-1)


@operator("linalg.matrix_norm")
def matrix_norm(
    input: Tensor,
    ord: Order = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: Any = None,
) -> Tensor:
    name = "linalg.matrix_norm"
    check_rank(name, input)
    A = _converted(name, input, dtype)
    if not isinstance(dim, (tuple, list)) or len(dim) != 2:
        raise RuntimeError(f"{name}: dim must be a 2-tuple. Got {dim}")
    axes = wrap_dim(dim[0], A.dim()), wrap_dim(dim[1], A.dim())
    if axes[0] == axes[1]:
        raise RuntimeError(f"{name}: dims must be different. Got {tuple(dim)}")
    if ord == "fro":
        return vector_norm(A, 2, axes, keepdim)
    matrices, order = A.movedim(axes, (-2, -1)), ord if isinstance(ord, str) else number(ord)
    result: Tensor
    if order == "nuc":
        result = svdvals(matrices).sum(-1)
    elif isinstance(order, str) or abs(order) not in (1, 2, math.inf):
        raise RuntimeError(f"{name}: Order {ord} not supported.")
    elif abs(order) == 2:
        result = _extreme(svdvals(matrices), order)
    else:
        result = _extreme(vector_norm(matrices, 1, -2 if abs(order) == 1 else -1), order)
    if keepdim:
        result = result.reshape([1 if at in axes else size for at, size in enumerate(A.shape)])
    return result


@operator("linalg.norm")
def linalg_norm(
    input: Tensor,
    ord: Order | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: Any = None,
) -> Tensor:
    if dim is None and ord is None:
        return vector_norm(input, 2, None, keepdim, dtype=dtype)
    dims = range(input.dim()) if dim is None else dim if isinstance(dim, Sequence) else [dim]
    if len(dims) not in (1, 2):
        raise RuntimeError(
            "linalg.norm: If dim is specified, it must be of length 1 or 2. If dim is not "
            f"specified but ord is, the input must be 1D or 2D. Got {len(dims)}"
        )
    if isinstance(ord, str) or (ord is not None and len(dims) == 2):
        return matrix_norm(input, ord, [*dims], keepdim, dtype=dtype)
    return vector_norm(input, 2 if ord is None else ord, [*dims], keepdim, dtype=dtype)


@operator("Tensor.norm")
def norm(
    input: Tensor,
    p: Order | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    dtype: Any = None,
) -> Tensor:
    if p == "fro" and not (isinstance(dim, Sequence) and len(dim) > 2):
        p = 2
    if isinstance(p, str):
        dims = range(input.dim()) if dim is None else dim if isinstance(dim, Sequence) else [dim]
        return matrix_norm(input, p, [*dims], keepdim, dtype=dtype)
    return vector_norm(input, 2 if p is None else p, dim, keepdim, dtype=dtype)


@operator("torch.norm", structural=True)
def _norm_function(
    input: Tensor,
    p: Order | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: Any = None,
) -> Tensor:
    return norm(input, p, dim, keepdim, dtype, **({} if out is None else {"out": out}))


@operator("torch.frobenius_norm")
def frobenius_norm(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    return norm(input, "fro", dim, keepdim)


@operator("torch.nuclear_norm")
def nuclear_norm(input: Tensor, dim: Dims | bool = None, keepdim: bool = False) -> Tensor:
    if isinstance(dim, bool):
        return norm(input, "nuc", None, dim)
    return norm(input, "nuc", dim, keepdim)


@operator("linalg.cond", structural=True)
def cond(input: Tensor, p: Order | None = None) -> Tensor:
    name, order = "linalg.cond", 2 if p is None else p if isinstance(p, str) else number(p)
    check_rank(name, input)
    if order not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise RuntimeError(f"{name} got an invalid norm type: {p}")
    if not input.numel() and not isinstance(order, str):
        return wrap(np.zeros(input.shape[:-2], input._dtype.to_real()._numpy))
    if order in (2, -2):
        values = svdvals(input)
        largest, least = values[..., 0], values[..., -1]
        return largest / least if order == 2 else least / largest
    check_square(name, input)
    if order == "nuc":
        values = svdvals(input)
        return values.sum(-1) * values.reciprocal().sum(-1)
    inverse, infos = inv_ex(input)
    inverse = inverse.masked_fill(infos[..., None, None] > 0, math.inf)
    result = matrix_norm(input, order) * matrix_norm(inverse, order)
    return result.nan_to_num(math.inf, math.inf, -math.inf)


@operator("renorm", inplace=True)
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    order, limit, rank = number(p), number(maxnorm), input.dim()
    if isinstance(order, complex) or not order > 0:
        raise RuntimeError("renorm: non-positive-norm not supported")
    if isinstance(limit, complex) or not limit >= 0:
        raise RuntimeError(f"renorm: expected maxnorm to be >= 0 but got {limit}")
    if rank < 2:
        raise RuntimeError(f"renorm: input needs at least 2 dimensions, got {rank} dimensions")
    dim = wrap_dim(dim, rank)
    lengths = vector_norm(input, order, [at for at in range(rank) if at != dim], True)
    is_long = wrap(lengths._array > limit)
    factors = min(limit, dtypes.finfo(input._dtype).max) / (lengths.where(is_long, 1) + 1e-7)
    return (input * factors.where(is_long, 1)).contiguous()

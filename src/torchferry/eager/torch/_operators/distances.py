"""Distances and similarities between vectors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from .._core import (
    BadValue,
    Tensor,
    as_tensors,
    broadcast_shapes,
    cast,
    number,
    operator,
    record,
    record_jointly,
    unchanged,
    wrap,
)
from .._kernels import contraction
from .joining import cat
from .linalg.checks import type_name
from .linalg.parts import widened
from .norms import norm_gradient, norms, vector_norm

_MOST_DIFFERENCES = 1 << 17
"""So many are held at a time, unless one row has more."""
_MOST_ROWS_WITHOUT_MATMUL = 25
_MATMUL_MODES = {
    "use_mm_for_euclid_dist_if_necessary": None,
    "use_mm_for_euclid_dist": True,
    "donot_use_mm_for_euclid_dist": False,
}


@operator("dist")
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    return vector_norm(input - other, p)


@operator("torch.pairwise_distance")
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    return vector_norm(x1 - x2 + float(eps), p, -1, keepdim)


def _directions(x: Tensor, shape: tuple[int, ...], dim: int, eps: float) -> Tensor:
    """The floor under the lengths is hidden from the derivative, as in PyTorch."""
    x = x.expand(shape)
    lengths = vector_norm(x, 2, dim, True)
    return x / record(wrap(np.maximum(lengths._array, eps)), "Clone", (lengths, unchanged))


@operator("torch.cosine_similarity")
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    x1, x2 = as_tensors(x1, x2)
    if not x1._dtype.is_floating_point:
        raise RuntimeError(
            f"expected common dtype to be floating point, yet common dtype is {type_name(x1)}"
        )
    if eps < 0:
        raise RuntimeError(f"eps must be non-negative, got: {eps}")
    shape = broadcast_shapes(x1.shape, x2.shape)
    products = _directions(x1, shape, dim, float(eps)) * _directions(x2, shape, dim, float(eps))
    return products.sum(dim)


def _row_blocks(shape: tuple[int, ...], features: int) -> Iterator[slice]:
    each = max(1, int(np.prod(shape[:-2])) * shape[-1] * features)
    step = max(1, _MOST_DIFFERENCES // each)
    return (slice(first, first + step) for first in range(0, shape[-2] or 1, step))


def _by_differences(x1: Tensor, x2: Tensor, order: float) -> Tensor:
    a, b = x1._array, x2._array
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-2])
    result = wrap(np.empty(shape, a.dtype))
    for rows in _row_blocks(shape, a.shape[-1]):
        differences = a[..., rows, None, :] - b[..., None, :, :]
        result._array[..., rows, :] = norms(differences, order, (len(shape),))
        if order == 0:  # unlike the norm, it does not count NaN as a difference
            result._array[..., rows, :][np.isnan(differences).any(-1)] = np.nan
    record_jointly(result, "Cdist", (x1, x2), _differences_backward, x1, x2, result, order)
    return result


def _differences_backward(
    grad: Tensor, needs: Sequence[bool], x1: Tensor, x2: Tensor, result: Tensor, order: float
) -> tuple[Tensor, Tensor]:
    blocks, second = [], x2.new_zeros(())
    for rows in _row_blocks(result.shape, x1.shape[-1]):
        differences = x1[..., rows, None, :] - x2[..., None, :, :]
        part = ..., rows, slice(None), None
        slopes = norm_gradient(grad[part], differences, result[part], order)
        blocks.append(slopes.sum(-2))
        second = second - slopes.sum(-3)
    return cat(blocks, -2), second


def _by_matmul(x1: Tensor, x2: Tensor) -> Tensor:
    """Euclidean distances, of float64 since the terms cancel."""
    a, b = x1._array, x2._array
    lengths = (a * a).sum(-1)[..., None] + (b * b).sum(-1)[..., None, :]
    squares = contraction.matmul(-2 * a, b.mT)
    squares += lengths
    lengths *= 8 * np.finfo(np.float64).eps
    squares[squares < lengths] = 0
    result = wrap(np.sqrt(squares, squares))
    record_jointly(result, "EuclideanDist", (x1, x2), _matmul_backward, x1, x2, result)
    return result


def _matmul_backward(
    grad: Tensor, needs: Sequence[bool], x1: Tensor, x2: Tensor, result: Tensor
) -> tuple[Tensor | None, Tensor | None]:
    weights = grad / result.masked_fill(wrap(result._array == 0), np.inf)
    return (
        x1 * weights.sum(-1, True) - weights @ x2 if needs[0] else None,
        x2 * weights.mT.sum(-1, True) - weights.mT @ x1 if needs[1] else None,
    )


def _check_points(name: str, points: Tensor, order: float) -> None:
    if not points._dtype.is_floating_point:
        raise RuntimeError(f"{name} only supports floating-point dtypes, got: {type_name(points)}")
    if not order >= 0:
        raise RuntimeError(f"{name} only supports non-negative p values")


@operator("torch.cdist")
def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    if compute_mode not in _MATMUL_MODES:
        raise BadValue(f"{compute_mode} is not a valid value for compute_mode")
    order, uses_matmul = number(p), _MATMUL_MODES[compute_mode]
    for points in x1, x2:
        if points.dim() < 2:
            raise RuntimeError(f"cdist only supports at least 2D tensors, got: {points.dim()}D")
        _check_points("cdist", points, order)
    if x1._dtype is not x2._dtype:
        raise RuntimeError(f"expected scalar type {type_name(x1)} but found {type_name(x2)}")
    if x1.shape[-1] != x2.shape[-1]:
        raise RuntimeError(
            f"X1 and X2 must have the same number of columns. X1: {x1.shape[-1]} X2: {x2.shape[-1]}"
        )
    if uses_matmul is None:
        uses_matmul = max(x1.shape[-2], x2.shape[-2]) > _MOST_ROWS_WITHOUT_MATMUL
    if order == 2 and uses_matmul:
        return cast(_by_matmul(widened(x1), widened(x2)), x1._dtype)
    return _by_differences(x1, x2, order)


@operator("torch.pdist")
def pdist(input: Tensor, p: float = 2) -> Tensor:
    if input.dim() != 2:
        raise RuntimeError(f"pdist only supports 2D tensors, got: {input.dim()}D")
    _check_points("pdist", input, number(p))
    is_above = ~np.tri(len(input), dtype=bool)
    return _by_differences(input, input, number(p))[wrap(is_above)]

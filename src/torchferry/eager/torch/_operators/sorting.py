"""Sorting, and the first few of a sorted order. NaN counts as the greatest value."""

from __future__ import annotations

from operator import index as as_int
from typing import Any

import numpy as np

from .._core import Array, Tensor, operator, require_real, wrap, wrap_dim
from .gathering import chosen
from .positions import along, ranked, taken

_LONGEST_SORTED_WHOLE = 64


def stable_order(array: Array, dim: int, descending: bool = False) -> Array:
    if not descending:
        return array.argsort(dim, "stable")
    backwards = along(dim, slice(None, None, -1))
    return array.shape[dim] - 1 - array[backwards].argsort(dim, "stable")[backwards]


@operator("sort")
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False
) -> Any:
    require_real("sort", input)
    dim = wrap_dim(dim, input._array.ndim)
    return chosen("sort", input, dim, stable_order(ranked(input._array), dim, descending))


@operator("argsort")
def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> Tensor:
    require_real("argsort", input)
    order = stable_order(ranked(input._array), wrap_dim(dim, input._array.ndim), descending)
    return wrap(np.asarray(order, np.int64, order="C").reshape(input._array.shape))


@operator("msort")
def msort(input: Tensor) -> Tensor:
    return sort(input, 0).values


@operator("topk")
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    array, k = ranked(input._array), as_int(k)
    if array.dtype.kind in "bc":
        raise RuntimeError(f"topk does not support {input._dtype}")
    dim = wrap_dim(dim, array.ndim)
    size = array.shape[dim]
    if not 0 <= k <= size:
        raise RuntimeError("selected index k out of range")
    if size <= _LONGEST_SORTED_WHOLE or k == size:
        indices = stable_order(array, dim, largest)[along(dim, slice(k))].copy()
    else:
        part = slice(size - k, None) if largest else slice(k)
        boundary = min(size - k, size - 1) if largest else k
        best = np.sort(array.argpartition(boundary, dim)[along(dim, part)], dim)
        indices = taken(best, dim, stable_order(taken(array, dim, best), dim, largest))
    return chosen("topk", input, dim, indices)

"""Distinct elements and histograms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import index as as_int
from typing import Any, NoReturn

import numpy as np

from .._core import (
    Array,
    Tensor,
    dtypes,
    number,
    operator,
    record,
    require_floating,
    require_real,
    return_type,
    wrap,
    wrap_dim,
)
from .creation import linspace

_Histogram = return_type("histogram", "hist", "bin_edges")
_Histogramdd = return_type("histogramdd", "hist", "bin_edges")


def _without_derivative(name: str, result: Array, *inputs: Tensor | None) -> Tensor:
    def refuse(grad: Tensor) -> NoReturn:
        raise NotImplementedError(f"the derivative for '{name}' is not implemented")

    return record(wrap(result), "NotImplemented", *((each, refuse) for each in inputs))


def _distinct(
    input: Tensor, sorts: bool, return_inverse: bool, return_counts: bool, dim: int | None
) -> Any:
    """One item from each run of equal elements, or of equal slices along `dim`."""
    require_real("unique", input)
    if dim is None:
        items = input._array.reshape(-1)
    else:
        items = np.moveaxis(input._array, wrap_dim(dim, input._array.ndim), 0)
        if 0 in items.shape[1:]:
            raise RuntimeError("There are 0 sized dimensions, and they aren't selected")
    rows = items.reshape(len(items), math.prod(items.shape[1:]))
    order: Any = slice(None)
    if sorts and (return_inverse or items.ndim > 1):
        order = rows[:, 0].argsort() if items.ndim == 1 else np.lexsort(rows.T[::-1])
    rows = np.sort(rows, 0) if sorts and isinstance(order, slice) else rows[order]
    starts_run = np.ones(len(rows), bool)
    starts_run[1:] = (rows[1:] != rows[:-1]).any(1)
    kept = rows[starts_run].reshape(-1, *items.shape[1:])
    results = [_without_derivative("unique", np.moveaxis(kept, 0, dim or 0), input)]
    if return_inverse:
        inverse = np.empty(len(rows), np.int64)
        inverse[order] = starts_run.cumsum() - 1
        results.append(wrap(inverse.reshape(input._array.shape) if dim is None else inverse))
    if return_counts:
        counts = np.diff(starts_run.nonzero()[0], append=len(rows))
        results.append(wrap(counts.astype(np.int64, copy=False)))
    return tuple(results) if len(results) > 1 else results[0]


@operator("unique")
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    return _distinct(input, True, return_inverse, return_counts, dim)


@operator("unique_consecutive")
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    return _distinct(input, False, return_inverse, return_counts, dim)


@operator("bincount", structural=True)
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    array = input._array
    if input._dtype._category != dtypes.INTEGER:
        raise NotImplementedError(f"bincount of {input._dtype}")
    if minlength < 0 or array.ndim != 1 or (array < 0).any():
        raise RuntimeError("bincount only supports 1-d non-negative integral inputs and minlength.")
    if int(array.max(initial=0)) >= np.iinfo(np.intp).max:
        raise RuntimeError("bincount: the maximum value of input is too large")
    indices = array.astype(np.intp, copy=False)
    if weights is None or not array.size:
        return wrap(np.bincount(indices, None, minlength).astype(np.int64, copy=False))
    if weights._array.shape != array.shape:
        raise RuntimeError("weights should be 1-d and have the same length as input")
    sums = np.bincount(indices, dtypes.converted(weights._array, dtypes.float64), minlength)
    kind = np.float32 if weights._dtype is dtypes.float32 else np.float64
    return _without_derivative("bincount", sums.astype(kind, copy=False), weights)


def _outer_edges(values: Array, given: Any, bins: int, margin: float) -> tuple[float, float]:
    """Those that are given, or else the values' range; `margin` parts them if they are equal."""
    if bins <= 0:
        raise RuntimeError(f"bins must be > 0, but got {bins}")
    if given is None:
        given = (values.min(), values.max()) if values.size else (0, 1)
    low, high = (float(number(each)) for each in given)
    if not -math.inf < low <= high < math.inf:
        raise RuntimeError(f"a histogram's range must be finite and rising, not [{low}, {high}]")
    return (low - margin, high + margin) if low == high else (low, high)


@operator("histc")
def histc(input: Tensor, bins: int = 100, min: Any = 0, max: Any = 0) -> Tensor:
    require_floating("histc", input)
    values, kind = input._array, input._array.dtype
    given = None if min == max and values.size else (min, max)
    low, high = np.array(_outer_edges(values, given, bins, 1), kind)
    inside = values[(values >= low) & (values <= high)]
    indices = np.clip(((inside - low) * bins / (high - low)).astype(np.intp), 0, bins - 1)
    return _without_derivative("histc", np.bincount(indices, None, bins).astype(kind), input)


def _bin_edges(values: Array, bins: Any, given: Any) -> Array:
    if not isinstance(bins, Tensor):
        low, high = _outer_edges(values, given, as_int(bins), 0.5)
        return linspace(low, high, bins + 1, dtype=dtypes.BY_NUMPY[values.dtype])._array
    if given is not None:
        raise TypeError("a histogram takes either bin edges or a range")
    if bins._array.dtype != values.dtype or bins.ndim != 1 or len(bins) < 2:
        raise RuntimeError("bins must be a vector of two or more edges, of the input's dtype")
    return bins._array


@operator("torch.histogramdd")
def histogramdd(
    input: Tensor,
    bins: Any,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Any:
    require_floating("histogramdd", input)
    if input.ndim < 2:
        raise RuntimeError("torch.histogramdd: input tensor should have at least 2 dimensions")
    *batch, rank = input.shape
    columns = input._array.reshape(math.prod(batch), rank).T
    bins = bins if isinstance(bins, (list, tuple)) else [bins] * rank
    if len(bins) != rank or (range is not None and len(range) != 2 * rank):
        raise RuntimeError(f"torch.histogramdd: expected bins and a range for {rank} dimensions")
    if weight is not None and (weight._dtype is not input._dtype or list(weight.shape) != batch):
        raise RuntimeError("a histogram's weight must have the input's dtype, and one per point")
    edges = []
    cells, is_inside = np.zeros(columns.shape[1], np.intp), np.ones(columns.shape[1], bool)
    for at, column in enumerate(columns):
        own = _bin_edges(column, bins[at], None if range is None else range[2 * at : 2 * at + 2])
        is_inside &= (column >= own[0]) & (column <= own[-1])
        cells = cells * (len(own) - 1) + own[1:-1].searchsorted(column, "right")
        edges.append(own)
    shape = [len(own) - 1 for own in edges]
    weights = None if weight is None else weight._array.reshape(-1)[is_inside]
    counts = np.bincount(cells[is_inside], weights, math.prod(shape)).reshape(shape)
    if density:
        counts = counts / counts.sum() / math.prod(np.ix_(*map(np.diff, edges)))
    hist = _without_derivative("histogram", counts.astype(columns.dtype), input, weight)
    given = zip(bins, edges, strict=True)
    return _Histogramdd(hist, tuple(it if isinstance(it, Tensor) else wrap(e) for it, e in given))


@operator("histogram")
def histogram(
    input: Tensor,
    bins: Any = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Any:
    weight = None if weight is None else weight.reshape(-1)
    hist, (edges,) = histogramdd(input.reshape(-1, 1), [bins], range, weight, density)
    return _Histogram(hist, edges.clone())

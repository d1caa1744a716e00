"""Elements of a given rank: medians, k-th values, modes and quantiles."""

from __future__ import annotations

from operator import index as as_int
from typing import Any

import numpy as np

from .._core import Array, Tensor, dtypes, number, operator, record, require_real, wrap, wrap_dim
from .extrema import reduced_dim, shared_among_ties
from .gathering import chosen
from .positions import along, ranked, taken
from .sorting import sort, stable_order

_ROUNDINGS = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}


def _index_of_rank(array: Array, dim: int, rank: Any) -> Array:
    """What a stable sort would give, but quicker. `rank` is one for all lanes, or one for each."""
    if isinstance(rank, int):
        value = np.partition(array, rank, dim)[along(dim, slice(rank, rank + 1))]
    else:
        value = taken(np.sort(array, dim), dim, rank)
    is_less, is_equal, is_nan = array < value, array == value, value != value
    if is_nan.any():
        is_less, is_equal = (
            is_less | is_nan & (array == array),
            is_equal | is_nan & (array != array),
        )
    among_equals = rank - is_less.sum(dim, keepdims=True)
    return (is_equal.cumsum(dim) > among_equals).argmax(dim, keepdims=True)


@operator("kthvalue")
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    array, dim, k = ranked(input._array), reduced_dim("kthvalue", input, dim), as_int(k)
    if not 1 <= k <= array.shape[dim]:
        raise RuntimeError(f"kthvalue(): selected number k out of range for dimension {dim}")
    return chosen("kthvalue", input, dim, _index_of_rank(array, dim, k - 1), keepdim)


def _median(name: str, skips_nan: bool) -> None:
    def of_all(input: Tensor) -> Tensor:
        require_real(name, input)
        array = input._array
        numbers = array[array == array]
        if numbers.size and (skips_nan or numbers.size == array.size):
            numbers.partition(middle := (numbers.size - 1) // 2)
            result = wrap(numbers[middle])
        else:
            result = wrap(np.float32("nan").astype(array.dtype))
        return record(result, name.title(), (input, shared_among_ties, input, result))

    def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is None:
            return of_all(input)
        array, dim = ranked(input._array), reduced_dim(name, input, dim)
        size, counts = array.shape[dim], (array == array).sum(dim, keepdims=True)
        rank: Any = (size - 1) // 2
        if (counts < size).any():
            middles = np.maximum(counts - 1, 0) // 2
            rank = middles if skips_nan else np.where(counts < size, counts, middles)
        return chosen(name, input, dim, _index_of_rank(array, dim, rank), keepdim)

    operator(name)(median)


_median("median", skips_nan=False)
_median("nanmedian", skips_nan=True)


@operator("mode")
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Any:
    array, dim = ranked(input._array), reduced_dim("mode", input, dim)
    order = stable_order(array, dim)
    values = taken(array, dim, order)
    steps = np.arange(array.shape[dim]).reshape(-1, *[1] * (array.ndim - dim - 1))
    run_starts = np.maximum.accumulate((values != np.roll(values, 1, dim)) * steps, dim)
    end_of_longest = (steps - run_starts).argmax(dim, keepdims=True)
    return chosen("mode", input, dim, taken(order, dim, end_of_longest), keepdim)


def _fractions(name: str, input: Tensor, q: Any) -> Tensor:
    if input._dtype not in (dtypes.float32, dtypes.float64) or not input._array.size:
        raise RuntimeError(f"{name}() input tensor must be non-empty, and float or double")
    q = q if isinstance(q, Tensor) else input.new_tensor(number(q))
    if q.ndim > 1 or q._dtype is not input._dtype:
        raise RuntimeError(f"{name}() q must be a scalar or 1D tensor of the input's dtype")
    if not ((q._array >= 0) & (q._array <= 1)).all():
        raise RuntimeError(f"{name}() q values must be in the range [0, 1]")
    return q


def _quantile(name: str, skips_nan: bool) -> None:
    def quantile(
        input: Tensor,
        q: Any,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        interpolation: str = "linear",
    ) -> Tensor:
        if interpolation not in ("linear", "midpoint", *_ROUNDINGS):
            raise RuntimeError(f"{name}() has no interpolation {interpolation!r}")
        q = _fractions(name, input, q)
        if dim is None or not input.ndim:
            wrap_dim(dim or 0, 0)
            lanes = input.reshape(*[1] * (input.ndim if keepdim else 0), -1)
        else:
            dim = wrap_dim(dim, input.ndim)
            lanes = input.unsqueeze(-1).transpose(dim, -1) if keepdim else input.movedim(dim, -1)
        lanes, size = sort(lanes).values, lanes.shape[-1]
        counts = (lanes == lanes).sum(-1, True)
        if size > 2**24:  # float32 cannot count so far
            q = q.double()
        ranks = q.reshape(-1) * (counts - 1).clamp(min=0)
        if not skips_nan:
            ranks = ranks.masked_fill(counts < size, size - 1)

        def rounded(rounding: np.ufunc) -> Tensor:
            return wrap(rounding(ranks._array).astype(np.int64))

        below = rounded(_ROUNDINGS.get(interpolation, np.floor))
        found = lanes.gather(-1, below)
        if interpolation not in _ROUNDINGS:
            weight = (ranks - below).to(input._dtype) if interpolation == "linear" else 0.5
            found = found.lerp(lanes.gather(-1, rounded(np.ceil)), weight)
        return found.movedim(-1, 0) if q.ndim else found.squeeze(-1)

    operator(name, structural=True)(quantile)


_quantile("quantile", skips_nan=False)
_quantile("nanquantile", skips_nan=True)

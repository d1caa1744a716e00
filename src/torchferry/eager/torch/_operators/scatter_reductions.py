"""Reducing the elements that share an index: scatter_reduce, index_reduce and segment_reduce."""

from __future__ import annotations

import math
from typing import Any, NoReturn

import numpy as np

from .._core import (
    Array,
    Tensor,
    check_writable,
    conjugate,
    dtypes,
    operator,
    record,
    record_write,
    require_floating,
    require_real,
    unchanged,
    wrap,
    wrap_dim,
)
from .positions import ranked
from .scattering import (
    check_same_dtype,
    for_each_element,
    scatter_places,
    slice_indices,
    with_copying_form,
)

_COMBINERS = {
    "sum": np.add,
    "mean": np.add,
    "prod": np.multiply,
    "amax": np.maximum,
    "amin": np.minimum,
}
_SYNONYMS = {"max": "amax", "min": "amin"}
_IDENTITIES = {"sum": 0, "mean": 0, "prod": 1, "amax": -math.inf, "amin": math.inf}


def _known(reduce: str) -> str:
    reduce = _SYNONYMS.get(reduce, reduce)
    if reduce not in _COMBINERS:
        raise RuntimeError(f"reduce must be either sum, prod, mean, amax or amin, got {reduce}")
    return reduce


def _occurrences(places: Array, size: int) -> Array:
    """How often each place is listed, at a cost that a large `size` does not raise."""
    if size <= 16 * len(places):
        return np.bincount(places)[places]
    _, inverse, counts = np.unique(places, return_inverse=True, return_counts=True)
    return counts[inverse]


def _refuse_second_derivative(grad: Tensor) -> NoReturn:
    raise RuntimeError("Double backward is unsupported for a product of two or more zeros")


def _product_shares(
    dim: int, index: Tensor, old: Tensor, src: Tensor, result: Tensor, include_self: bool
) -> tuple[Tensor, Tensor]:
    """The product's derivatives by the old value and by the source, which may hold zeros."""

    def product(old: Tensor, src: Tensor) -> Tensor:
        return old.scatter_reduce(dim, index, src, "prod", include_self=include_self)

    nonzero_old, is_zero = old.masked_fill(old == 0, 1), src == 0
    zeros = index.new_zeros(old.shape).scatter_add_(dim, index, is_zero.to(index._dtype))
    is_only_zero = is_zero & (zeros.gather(dim, index) == 1)
    of_others = product(old, src.masked_fill(is_only_zero, 1)).gather(dim, index)
    by_src = of_others.where(is_only_zero, result.gather(dim, index) / src.masked_fill(is_zero, 1))
    if (zeros > 1).any():
        by_src = record(by_src.detach(), "Error", (src, _refuse_second_derivative))
    return conjugate(product(nonzero_old, src) / nonzero_old), conjugate(by_src)


def _shares(
    reduce: str, dim: int, index: Tensor, include_self: bool, old: Any, src: Tensor, result: Any
) -> tuple[Any, Any]:
    """The result's derivatives by the old value and by the source."""
    if reduce == "prod":
        return _product_shares(dim, index, old, src, result, include_self)
    is_old, is_src = old == result, src == result.gather(dim, index)
    ties = is_old.to(old._dtype).scatter_add_(dim, index, is_src.to(old._dtype))
    return is_old / ties, is_src / ties.gather(dim, index)


@with_copying_form("scatter_reduce")
def scatter_reduce_(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    reduce = _known(reduce)
    is_extreme, is_linear = reduce in ("amax", "amin"), reduce in ("sum", "mean")
    if is_extreme:
        require_real("scatter_reduce", input)
    if reduce == "mean" and input._dtype is dtypes.bool:
        raise NotImplementedError("the mean of booleans")
    check_same_dtype("scatter_reduce", input, src)
    is_tracked = check_writable(input, src)
    memory, places, values = scatter_places("scatter_reduce", input, dim, index, src)
    old = input.clone() if is_tracked and not is_linear else None
    if not include_self:
        memory[places] = values if is_extreme else _IDENTITIES[reduce]
    _COMBINERS[reduce].at(memory, places, values)
    if reduce == "mean":
        divide = np.divide if memory.dtype.kind in "fc" else np.floor_divide
        memory[places] = divide(memory[places], _occurrences(places, memory.size) + include_self)
    if not is_tracked or not places.size:
        return record_write(input, "ScatterReduce", (input, unchanged))
    if src._array.shape != index._array.shape:
        src = src.reshape(ranked(src._array).shape)[tuple(map(slice, ranked(index._array).shape))]
        src = src.reshape(index._array.shape)

    def averaged(grad: Tensor, index: Tensor) -> Tensor:
        if reduce != "mean":
            return grad
        counts = grad.new_full(grad.shape, include_self).scatter_(dim, index, 1, reduce="add")
        return grad / counts.masked_fill(counts == 0, 1)

    def by_old(grad: Tensor, index: Tensor, *saved: Tensor) -> Tensor:
        if saved:
            grad = grad * _shares(reduce, dim, index, include_self, *saved)[0]
        return averaged(grad, index) if include_self else grad.scatter(dim, index, 0)

    def by_src(grad: Tensor, index: Tensor, *saved: Tensor) -> Tensor:
        picked = averaged(grad, index).gather(dim, index)
        return picked * _shares(reduce, dim, index, include_self, *saved)[1] if saved else picked

    saved = (index,) if is_linear else (index, old, src, input)
    return record_write(input, "ScatterReduce", (input, by_old, *saved), (src, by_src, *saved))


@with_copying_form("index_reduce")
def index_reduce_(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    if reduce not in ("prod", "mean", "amax", "amin"):
        raise RuntimeError("index_reduce(): Expected reduce to be one of prod, mean, amax or amin")
    dim = wrap_dim(dim, input._array.ndim)
    indices = slice_indices("index_reduce", input, dim, index, source).astype(np.int64)
    spread = wrap(for_each_element(indices, dim, ranked(source._array).shape))
    return scatter_reduce_(input, dim, spread, source, reduce, include_self=include_self)


def _offsets(data: Tensor, lengths: Tensor | None, offsets: Tensor | None, axis: int) -> Array:
    given = lengths if offsets is None else offsets
    if given is None:
        raise RuntimeError("segment_reduce(): Either lengths or offsets must be defined.")
    if given._dtype not in (dtypes.int64, dtypes.int32):
        raise NotImplementedError(f"segment_reduce with segments of type {given._dtype}")
    if given.ndim != axis + 1 or given.shape[:-1] != data.shape[:axis]:
        raise RuntimeError("segment_reduce(): Expected axis to be the last dimension of lengths")
    ends = given._array
    if offsets is None:
        ends = np.insert(ends.cumsum(-1), 0, 0, -1)
    if (np.diff(ends, prepend=0, append=data.shape[axis]) < 0).any():
        raise RuntimeError("segment_reduce(): segments must be in order, and within the data")
    return ends


@operator("torch.segment_reduce", "torch._segment_reduce")
def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: Any = None,
) -> Tensor:
    if indices is not None:
        raise NotImplementedError("segment_reduce(indices=...)")
    require_floating("segment_reduce", data)
    reduce, axis, shape = _known(reduce), wrap_dim(axis, data._array.ndim), data._array.shape
    ends = _offsets(data, lengths, offsets, axis)
    if offsets is None and not unsafe and (ends[..., -1] != shape[axis]).any():
        raise RuntimeError("segment_reduce(): Expected all rows of lengths to sum to the size")
    # What lies before the first segment or after the last goes to two more, which are dropped.
    sizes, after = np.diff(ends, prepend=0, append=shape[axis]), shape[axis + 1 :]
    count, ones = sizes.shape[-1], (1,) * len(after)
    segments = (np.arange(sizes.size, dtype=np.int64) % count).repeat(sizes.astype(np.intp).flat)
    index = wrap(segments.reshape(*shape[: axis + 1], *ones)).expand(shape)
    is_extreme = reduce in ("amax", "amin")
    start = _IDENTITIES[reduce] if initial is None or is_extreme else initial
    result = data.new_full((*shape[:axis], count, *after), start)
    result = scatter_reduce_(result, axis, index, data, "sum" if reduce == "mean" else reduce)
    if reduce == "mean":
        divisors = sizes if initial is None else np.maximum(sizes, 1)
        result = result / wrap(divisors.reshape(*sizes.shape, *ones))
    elif is_extreme and initial is not None:
        result = result.clamp(min=initial) if reduce == "amax" else result.clamp(max=initial)
    return result.narrow(axis, 1, count - 2).clone()

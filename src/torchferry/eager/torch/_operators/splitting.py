"""Views of parts of one dimension."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from operator import index as as_int
from typing import Any

from .._core import Tensor, dtypes, operator, record_jointly, wrap_dim
from .._core.aliasing import view_of
from .._core.graph import ONE_OF_SEVERAL
from .indexing import basic_view
from .joining import cat

_ALL = slice(None)


def _axis(input: Tensor, dim: int, name: str) -> tuple[int, int]:
    """The dimension, and its size."""
    shape = input._array.shape
    if not shape:
        error = IndexError if name in ("select", "unbind", "slice") else RuntimeError
        raise error(f"{name}() cannot be applied to a 0-dim tensor.")
    dim = wrap_dim(dim, len(shape))
    return dim, shape[dim]


@operator("select", structural=True)
def select(input: Tensor, dim: int, index: int) -> Tensor:
    dim, _ = _axis(input, dim, "select")
    return basic_view(input, (*[_ALL] * dim, as_int(index), ...), "Select")


@operator("narrow", structural=True)
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    dim, size = _axis(input, dim, "narrow")
    if isinstance(start, Tensor) and (start.ndim or start._dtype._category != dtypes.INTEGER):
        raise RuntimeError("start must be an 0-dim integral Tensor.")
    start, length = as_int(start), as_int(length)
    if not -size <= start <= size:
        raise IndexError(f"start out of range (expected to be in range of [{-size}, {size}])")
    start += size if start < 0 else 0
    if length < 0 or start + length > size:
        raise RuntimeError(f"start ({start}) + length ({length}) exceeds dimension size ({size}).")
    return basic_view(input, (*[_ALL] * dim, slice(start, start + length)), "Slice")


def _pieces(input: Tensor, dim: int, places: Sequence[Any], name: str) -> tuple[Tensor, ...]:
    """One node for all, so that the backward pass fills one gradient and not one for each."""
    array, before = input._array, (_ALL,) * dim
    shape = array.shape
    pieces = tuple([view_of(input, array[(*before, at, ...)], ONE_OF_SEVERAL) for at in places])

    def backward(grads: list[Tensor | None], _needs: Any) -> list[Tensor]:
        some = next(grad for grad in grads if grad is not None)
        parts = []
        for grad, at in zip(grads, places, strict=True):
            size = len(range(shape[dim])[at]) if isinstance(at, slice) else 1
            whole = (*shape[:dim], size, *shape[dim + 1 :])
            parts.append(some.new_zeros(whole) if grad is None else grad.reshape(whole))
        return [cat(parts, dim)]

    return record_jointly(pieces, name, [input], backward)


@operator("unbind", structural=True)
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    dim, size = _axis(input, dim, "unbind")
    return _pieces(input, dim, range(size), "Unbind")


@operator("split_with_sizes", "unsafe_split_with_sizes", structural=True)
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    dim, size = _axis(input, dim, "split")
    sizes = list(map(as_int, split_sizes))
    if sum(sizes) != size or min(sizes, default=0) < 0:
        raise RuntimeError(
            f"split_with_sizes expects split_sizes to sum exactly to {size} (input tensor's size "
            f"at dimension {dim}), but got split_sizes={sizes}"
        )
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return _pieces(input, dim, [slice(*pair) for pair in edges], "Split")


@operator("Tensor.split", "unsafe_split", structural=True)
def split(input: Tensor, split_size: Any, dim: int = 0) -> tuple[Tensor, ...]:
    if isinstance(split_size, (list, tuple)):
        return split_with_sizes(input, split_size, dim)
    step, size = as_int(split_size), _axis(input, dim, "split")[1]
    if step < 0 or (size and not step):
        raise RuntimeError(f"split expects a positive split_size, but got {step}")
    sizes = [min(step, size - start) for start in range(0, size, step or 1)]
    return split_with_sizes(input, sizes or [0], dim)


@operator("torch.split", structural=True)
def split_function(tensor: Tensor, split_size_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    return split(tensor, split_size_or_sections, dim)


@operator("chunk", "unsafe_chunk", structural=True)
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    size = _axis(input, dim, "chunk")[1]
    if chunks <= 0:
        raise RuntimeError(f"chunk expects `chunks` to be greater than 0, got: {chunks}")
    return split(input, -(-size // chunks) if size else [0] * chunks, dim)


@operator("tensor_split", structural=True)
def tensor_split(
    input: Tensor, indices_or_sections: Any = None, dim: int = 0, **named: Any
) -> tuple[Tensor, ...]:
    dim, size = _axis(input, dim, "tensor_split")
    (cuts,) = named.values() if indices_or_sections is None else (indices_or_sections,)
    if isinstance(cuts, Tensor):
        if cuts._dtype is not dtypes.int64 or cuts.ndim > 1:
            raise RuntimeError("tensor_split expected a tensor of int64, of rank 0 or 1")
        cuts = cuts.tolist()
    if not isinstance(cuts, (list, tuple)):
        if cuts <= 0:
            raise RuntimeError(f"number of sections must be larger than 0, got {cuts}")
        cuts = [size // cuts * at + min(at, size % cuts) for at in range(1, cuts)]
    edges = itertools.pairwise([0, *map(as_int, cuts), size])
    return tuple(basic_view(input, (*[_ALL] * dim, slice(*pair)), "Slice") for pair in edges)


def _even_split(name: str, least_rank: int, dim: int) -> None:
    def even_split(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
        if input.ndim < least_rank:
            raise RuntimeError(f"torch.{name} requires a tensor with at least {least_rank} dims")
        axis, cuts = min(dim, input.ndim - 1), indices_or_sections
        if isinstance(cuts, int) and (not cuts or input.shape[axis] % cuts):
            raise RuntimeError(f"torch.{name}: {input.shape[axis]} is not divisible by {cuts}")
        return tensor_split(input, cuts, axis)

    operator(name, structural=True)(even_split)


_even_split("hsplit", 1, 1)
_even_split("vsplit", 2, 0)
_even_split("dsplit", 3, 2)

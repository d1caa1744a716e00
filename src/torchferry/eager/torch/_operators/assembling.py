"""Tensors put together from several: NumPy's stacking functions, grids and combinations."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core import Tensor, operator, wrap, wrap_dim
from .joining import cat, stack


def _listed(tensors: tuple[Any, ...]) -> Sequence[Tensor]:
    """From `*tensors`, which may hold one sequence of them."""
    return tensors[0] if len(tensors) == 1 and isinstance(tensors[0], (list, tuple)) else tensors


def _vector(input: Tensor) -> Tensor:
    return input if input._array.ndim else input.view(1)


def _matrix(input: Tensor) -> Tensor:
    return input if input._array.ndim > 1 else _vector(input).unsqueeze(0)


def _volume(input: Tensor) -> Tensor:
    return input if input._array.ndim > 2 else _matrix(input).unsqueeze(2)


def _at_least(rank: int, raised: Callable[[Tensor], Tensor]) -> None:
    @operator(f"torch.atleast_{rank}d", structural=True)
    def at_least(*tensors: Any) -> Any:
        if len(tensors) == 1 and isinstance(tensors[0], Tensor):
            return raised(tensors[0])
        return tuple(map(raised, _listed(tensors)))


for _rank, _raised in enumerate((_vector, _matrix, _volume), 1):
    _at_least(_rank, _raised)


def _each(raised: Callable[[Tensor], Tensor], tensors: Sequence[Tensor]) -> list[Tensor]:
    if not isinstance(tensors, (list, tuple)):
        raise TypeError(
            f"argument 'tensors' must be tuple of Tensors, not {type(tensors).__name__}"
        )
    if not tensors:
        raise RuntimeError("expected a non-empty list of Tensors")
    return [raised(each) for each in tensors]


@operator("torch.hstack", structural=True)
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    parts = _each(_vector, tensors)
    return cat(parts, 0 if parts[0].ndim == 1 else 1)


@operator("torch.vstack", "torch.row_stack", structural=True)
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat(_each(_matrix, tensors), 0)


@operator("torch.dstack", structural=True)
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat(_each(_volume, tensors), 2)


@operator("torch.column_stack", structural=True)
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    return cat(_each(lambda it: it if it._array.ndim > 1 else _vector(it)[:, None], tensors), 1)


@operator("torch._chunk_cat", structural=True)
def chunk_cat(tensors: Sequence[Tensor], dim: int, num_chunks: int) -> Tensor:
    """Pads each to a multiple of `num_chunks` along `dim`, and joins their like chunks."""
    kinds = {(each._dtype, each.ndim if dim < 0 else 0) for each in tensors}
    if num_chunks < 1 or len(kinds) != 1 or not all(it.numel() and dim < it.ndim for it in tensors):
        raise RuntimeError("_chunk_cat expects chunks, and non-empty tensors alike up to dim")
    dim = wrap_dim(dim, tensors[0].ndim)

    def chunked(tensor: Tensor) -> Tensor:
        shape = tensor.shape
        padding = tensor.new_zeros(*shape[:dim], -shape[dim] % num_chunks, *shape[dim + 1 :])
        return cat([tensor, padding], dim).reshape(*shape[:dim], num_chunks, -1)

    return cat(_each(chunked, tensors), dim + 1)


@operator("torch.meshgrid", structural=True)
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    vectors = _each(_vector, _listed(tensors))
    if len({each._dtype for each in vectors}) > 1:
        raise RuntimeError("meshgrid expects all tensors to have the same dtype")
    if any(each.ndim > 1 for each in vectors):
        raise RuntimeError("torch.meshgrid: Expected 0D or 1D tensor in the tensor list")
    if indexing is None:
        warnings.warn("torch.meshgrid: pass the indexing argument.", stacklevel=3)
    elif indexing not in ("ij", "xy"):
        raise RuntimeError(f'torch.meshgrid: indexing must be "xy" or "ij", not {indexing!r}')
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = [len(vectors[axis]) for axis in axes]
    return tuple(
        vector.view(len(vector), *[1] * (len(axes) - axis - 1)).expand(shape)
        for vector, axis in zip(vectors, axes, strict=True)
    )


@operator("torch.cartesian_prod", structural=True)
def cartesian_prod(*tensors: Tensor) -> Tensor:
    if any(each._array.ndim != 1 for each in tensors):
        raise RuntimeError(f"Expect 1D vectors, but got {[list(it.shape) for it in tensors]}")
    if len(tensors) == 1:
        return tensors[0]
    return stack(meshgrid(tensors, indexing="ij"), -1).flatten(0, -2)


@operator("torch.combinations", structural=True)
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    if input._array.ndim != 1 or r < 0:
        raise RuntimeError(f"Expect a 1D vector and r >= 0, but got {list(input.shape)} and {r}")
    if not r:
        return input.new_empty(0)
    size = len(input)
    count = math.comb(size + r - 1 if with_replacement else size, r)
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    index = np.fromiter(itertools.chain.from_iterable(choose(range(size), r)), np.int64, count * r)
    return input[wrap(index.reshape(count, r))]

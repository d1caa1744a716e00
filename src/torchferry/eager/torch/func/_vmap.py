"""`vmap` as a loop, which calls the function once for each slice."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch.utils import _pytree as pytree

from .._core import Tensor
from .._core.modes import thread
from .._generator import default_generator
from .._missing import refusal
from .._operators.joining import stack


def _for_each_leaf(dims: Any, spec: Any, name: str) -> list[Any]:
    flat = pytree._broadcast_to_and_flatten(dims, spec)
    if flat is None or not all(dim is None or isinstance(dim, int) for dim in flat):
        raise ValueError(f"vmap: {name}={dims} is not compatible with the structure {spec}")
    return flat


def _slices(value: Any, dim: int) -> Sequence[Tensor]:
    if not isinstance(value, Tensor) or not -value.ndim <= dim < value.ndim:
        raise ValueError(f"vmap: Got in_dim={dim} for an input that has no such dimension")
    return value.unbind(dim)


def _joined(results: Sequence[Any], dim: int | None) -> Any:
    first = results[0]
    if dim is None:
        if isinstance(first, Tensor) and not all(first.equal(each) for each in results[1:]):
            raise ValueError("vmap: can not return a batched result when out_dim is None")
        return first
    if not isinstance(first, Tensor):
        raise ValueError(f"vmap: the function must only return Tensors, got type {type(first)}")
    return stack(results).movedim(0, dim)


@contextmanager
def _noting_writes() -> Iterator[list[list[int]]]:
    counters: list[list[int]] = []
    outer, thread.written = thread.written, counters
    try:
        yield counters
    finally:
        thread.written = outer
        if outer is not None:
            outer += counters


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    if randomness == "same":
        raise NotImplementedError(refusal("torch.vmap with randomness='same'"))
    if randomness not in ("error", "different"):
        raise RuntimeError(f"randomness must be 'error', 'different' or 'same'. Got {randomness}")
    if chunk_size is not None and chunk_size <= 0:
        raise ValueError(f"vmap: chunk_size should be None or greater than 0. (got {chunk_size})")

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, spec = pytree.tree_flatten(args)
        dims = _for_each_leaf(in_dims, spec, "in_dims")
        slices = {at: _slices(leaves[at], dim) for at, dim in enumerate(dims) if dim is not None}
        sizes = {len(each) for each in slices.values()}
        if len(sizes) != 1:
            raise ValueError(f"vmap: Expected one size in the mapped dimension, got {[*sizes]}")
        if 0 in sizes:
            raise NotImplementedError(refusal("torch.vmap over an empty dimension"))
        state = default_generator.get_state() if randomness == "error" else None
        mapped_memory = {id(leaves[at]._counter) for at in slices}
        unmapped = (each for at, each in enumerate(leaves) if at not in slices)
        mapped_memory -= {id(each._counter) for each in unmapped if isinstance(each, Tensor)}
        written: dict[int, list[int]] = {}
        rows = []
        for index in range(*sizes):
            own = [slices[at][index] if at in slices else it for at, it in enumerate(leaves)]
            with _noting_writes() as counters:
                result = func(*pytree.tree_unflatten(own, spec), **kwargs)
            row, layout = pytree.tree_flatten(result)
            rows.append(row)
            # PyTorch would write once what the loop writes for every slice.
            new = {id(each): each for each in counters if id(each) not in mapped_memory}
            if new.keys() & written.keys():
                raise NotImplementedError(refusal("torch.vmap's writing to an unmapped tensor"))
            written |= new
        if state is not None and not state.equal(default_generator.get_state()):
            raise RuntimeError(
                "vmap: called random operation while in randomness error mode. Please either use "
                "randomness='different' or perform the random operation outside of vmap"
            )
        is_wrapped = layout.is_leaf() and isinstance(out_dims, tuple) and len(out_dims) == 1
        dims = _for_each_leaf(out_dims[0] if is_wrapped else out_dims, layout, "out_dims")
        return pytree.tree_unflatten(map(_joined, zip(*rows, strict=True), dims), layout)

    return mapped

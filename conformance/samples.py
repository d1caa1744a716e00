"""Picks samples from PyTorch's op_db, and finds a second set of values for each."""

import functools
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

OPINFOS: dict[str, Any] = {info.full_name: info for info in op_db}
_OTHER_SEEDS = (1, 2, 3)
_SHRINK = 0.875
"""Keeps signs, order, symmetry, definiteness and the range of a probability."""

Tensors = list[torch.Tensor]


class _Draw:
    """One sample's arguments, as tensors and the rest."""

    def __init__(self, sample: Any) -> None:
        arguments = ((sample.input, *sample.args), dict(sample.kwargs))
        pairs, self._spec = pytree.tree_flatten_with_path(arguments, _is_size)
        self._leaves = {pytree.keystr(path): leaf for path, leaf in pairs}
        self.tensors = [leaf for _, leaf in pairs if isinstance(leaf, torch.Tensor)]

    def arguments(self, tensors: Sequence[Any]) -> Any:
        given = iter(tensors)
        leaves = (next(given) if isinstance(x, torch.Tensor) else x for x in self._leaves.values())
        return pytree.tree_unflatten(leaves, self._spec)

    @functools.cached_property
    def traits(self) -> set[tuple[str, object]]:
        """What tells this sample from the operator's others."""
        return {(path, trait) for path, leaf in self._leaves.items() for trait in _traits(leaf)}


def _is_size(item: object) -> bool:
    return isinstance(item, torch.Size)


def _traits(leaf: object) -> list[object]:
    if isinstance(leaf, torch.Tensor):
        return [leaf.dtype, ("rank", leaf.dim()), ("elements", min(leaf.numel(), 2))]
    if isinstance(leaf, int | float) and not isinstance(leaf, bool):
        return [(type(leaf), min(max(leaf, -1), 2) // 1 if np.isfinite(leaf) else str(leaf))]
    return [repr(leaf) if isinstance(leaf, bool | str | torch.dtype) else type(leaf)]


@dataclass(frozen=True)
class Sample:
    function: Callable[[Sequence[torch.Tensor]], list[Any]]
    """Every tensor is an argument, so that none is folded at build time."""
    traced: Tensors
    other: Tensors
    expected: list[Any]
    """Eager's answer for `other`."""
    text: str

    @property
    def is_varied(self) -> bool:
        return self.other is not self.traced


def _draws(info: Any, dtype: torch.dtype, seed: int) -> list[_Draw]:
    """Only PyTorch's seed varies: Python's and NumPy's mostly choose shapes and options."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(seed)
    return [_Draw(sample) for sample in info.sample_inputs_func(info, "cpu", dtype, False)]


def _most_varied_first(draws: Sequence[_Draw]) -> Iterator[int]:
    """Each has the most traits not met so far; among equals, it lies farthest from those taken."""
    left = [n for n, d in enumerate(draws) if all(x.layout == torch.strided for x in d.tensors)]
    taken: list[int] = []
    met: set[tuple[str, object]] = set()

    def merit(n: int) -> tuple[bool, int, int]:
        is_plain_start = not taken and all(x.numel() > 1 for x in draws[n].tensors[:1])
        distance = min((abs(n - other) for other in taken), default=0)
        return is_plain_start, len(draws[n].traits - met), distance

    while left:
        best = max(left, key=merit)
        left.remove(best)
        taken.append(best)
        met |= draws[best].traits
        yield best


def _dense(tensors: Tensors) -> Tensors:
    return [x.detach().clone(memory_format=torch.contiguous_format) for x in tensors]


def _is_new_filling(other: Tensors, traced: Tensors) -> bool:
    if [(x.dtype, x.shape) for x in other] != [(x.dtype, x.shape) for x in traced]:
        return False
    pairs = zip(other, traced, strict=True)
    return any(bool(((x != y) & ((x == x) | (y == y))).any()) for x, y in pairs)


class _Shown:
    def __init__(self, tensor: torch.Tensor) -> None:
        self._text = f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"

    def __repr__(self) -> str:
        return self._text


def _sample(info: Any, draw: _Draw, redraws: Iterator[Tensors]) -> Sample | None:
    """None if eager itself rejects the sample, once its tensors are dense."""

    def function(tensors: Sequence[torch.Tensor]) -> list[Any]:
        args, kwargs = draw.arguments([x.clone() for x in tensors])  # some operators write
        return [leaf for leaf in pytree.tree_leaves(info(*args, **kwargs)) if leaf is not None]

    def answer(tensors: Tensors) -> list[Any] | None:
        try:
            with torch.no_grad():
                return function(tensors)
        except Exception:
            return None

    traced = _dense(draw.tensors)
    if (expected := answer(traced)) is None:
        return None
    args, kwargs = draw.arguments(list(map(_Shown, traced)))
    text = ", ".join([*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())])
    shrunk = [x * _SHRINK if x.is_floating_point() else x for x in traced]
    for other in map(_dense, itertools.chain(redraws, [shrunk])):
        if _is_new_filling(other, traced) and (other_expected := answer(other)) is not None:
            return Sample(function, traced, other, other_expected, text)
    return Sample(function, traced, traced, expected, text)


def choose(name: str, dtype: torch.dtype, count: int) -> list[Sample]:
    info = OPINFOS[name]
    if not info.supports_dtype(dtype, "cpu"):
        return []
    draws = functools.cache(lambda seed: _draws(info, dtype, seed))

    def redraws(n: int) -> Iterator[Tensors]:
        return (draw.tensors for seed in _OTHER_SEEDS for draw in draws(seed)[n : n + 1])

    samples = (_sample(info, draws(0)[n], redraws(n)) for n in _most_varied_first(draws(0)))
    return list(itertools.islice(filter(None, samples), count))

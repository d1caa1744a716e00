"""Padding with a constant, or with a tensor's own elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from .._core import Array, Number, Tensor, checked_scalar, int_list, operator, record, wrap
from .weighted_sums import taken


def _margins(input: Tensor, pad: Sequence[int]) -> list[tuple[int, int, int]]:
    """Each padded axis, from the last, with what is added before and after."""
    pad, rank = int_list((pad,)), input._array.ndim
    if len(pad) % 2:
        raise RuntimeError(f"Padding length must be divisible by 2, but is {len(pad)}")
    if len(pad) > 2 * rank:
        raise RuntimeError(
            "Padding length should be less than or equal to two times the input dimension "
            f"but got padding length {len(pad)} and input of dimension {rank}"
        )
    return [(rank - 1 - n // 2, pad[n], pad[n + 1]) for n in range(0, len(pad), 2)]


@operator("torch.constant_pad_nd", structural=True)
def constant_pad_nd(input: Tensor, pad: Sequence[int], value: Number = 0) -> Tensor:
    array, margins = input._array, _margins(input, pad)
    shape = list(array.shape)
    kept, placed = [slice(None)] * len(shape), [slice(None)] * len(shape)
    for axis, before, after in margins:
        size = shape[axis]
        start, stop = max(-before, 0), size + min(after, 0)
        if start > stop:
            raise RuntimeError(
                f"The input size {size}, plus negative padding {before} and {after} resulted in "
                f"a negative output size, which is invalid. Check dimension {axis} of your input."
            )
        shape[axis] += before + after
        kept[axis], placed[axis] = slice(start, stop), slice(start + before, stop + before)
    result = np.full(shape, checked_scalar(value, input._dtype))
    result[tuple(placed)] = array[tuple(kept)]
    undone = [-size for margin in margins for size in margin[1:]]
    return record(wrap(result), "ConstantPadNd", (input, constant_pad_nd, undone))


def _reflected(size: int, before: int, after: int) -> Array:
    if max(before, after) >= size:
        raise RuntimeError(
            "Padding size should be less than the corresponding input dimension, "
            f"but got: padding ({before}, {after}) for a dimension of size {size}"
        )
    return size - 1 - abs(size - 1 - abs(np.arange(-before, size + after)))


def _replicated(size: int, before: int, after: int) -> Array:
    return np.arange(-before, size + after).clip(0, size - 1)


def _wrapped(size: int, before: int, after: int) -> Array:
    if max(before, after) > size:
        raise RuntimeError("Padding value causes wrapping around more than once.")
    start, kept = max(-before, 0), size + min(before, 0) + min(after, 0)
    if max(before, after, 0) > kept:
        raise RuntimeError("Negative padding value leaves too little to wrap around")
    return start + np.arange(-max(before, 0), kept + max(after, 0)) % (kept or 1)


_SOURCES: dict[str, Callable[[int, int, int], Array]] = {
    "reflect": _reflected,
    "replicate": _replicated,
    "circular": _wrapped,
}


@operator("nn.pad", structural=True)
def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    if mode == "constant":
        return constant_pad_nd(input, pad, 0 if value is None else value)
    margins, shape = _margins(input, pad), input._array.shape
    if value:
        raise RuntimeError(f'Padding mode "{mode}" doesn\'t take in value argument')
    if mode not in _SOURCES:
        raise NotImplementedError(f"Unrecognised padding mode {mode}")
    if not 1 <= len(margins) <= 3 or len(shape) - len(margins) not in (1, 2):
        raise NotImplementedError(
            f"Padding size {len(pad)} is not supported for {len(shape)}D input tensor "
            f"in {mode} mode"
        )
    if mode != "circular":
        if 0 in shape[-len(margins) - 1 :]:
            raise RuntimeError(f"Only the batch may be empty, but the input has {list(shape)}")
        sizes = [shape[axis] + before + after for axis, before, after in margins]
        if min(sizes) < 0 or max(sizes) < 1:
            raise RuntimeError(f"input {list(shape)} is too small for padding {list(pad)}")
    for axis, before, after in margins:
        input = taken(input, _SOURCES[mode](shape[axis], before, after), axis, "Pad")
    return input


def _register(name: str, mode: str, rank: int) -> None:
    @operator(f"nn.{name}_pad{rank}d", structural=True)
    def fixed(input: Tensor, padding: Sequence[int]) -> Tensor:
        if len(padding) != 2 * rank:
            raise RuntimeError(f"padding size is expected to be {2 * rank}")
        return pad(input, padding, mode)


for _rank in (1, 2, 3):
    _register("reflection", "reflect", _rank)
    _register("replication", "replicate", _rank)

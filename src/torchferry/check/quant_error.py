"""Quantization error: how an output of a quantized library compares with eager's."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
LEAST_ELEMENTS = 8
"""Fewer numbers may all be near zero, or all be wrong, by chance."""
_MOST_DISTANCES = 1 << 22


@dataclass(frozen=True)
class QuantError:
    """What was not measured is None."""

    method: str
    output: str
    error: float | None = None
    """For floats, the length of the difference over the length of eager's output."""
    cosine: float | None = None
    share_equal: float | None = None
    """For integers and booleans."""
    shapes: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    """The library's and eager's, if a size that depends on data came out differently."""
    has_near_ties: bool = False
    """The difference comes from choices that rounding is bound to tip."""
    fault: str | None = None
    """The limit that it breaks."""

    def __str__(self) -> str:
        if self.shapes:
            measure = "its shape is {}, and eager's {}".format(*map(list, self.shapes))
        elif self.error is not None:
            measure = f"relative error {self.error:.2%}, cosine {self.cosine:.5f}"
        elif self.share_equal is not None:
            measure = f"{self.share_equal:.1%} of the elements are equal"
        else:
            measure = "it has no finite number to compare"
        note = self.fault or "near ties and ordinary rounding account for it" * self.has_near_ties
        return f"{self.method}'s {self.output}: {measure}" + (f" ({note})" if note else "")


def is_whole(array: Array) -> bool:
    return array.dtype.kind in "iub"


def measure(method: str, name: str, got: Array, expected: Array, typical: float = 0) -> QuantError:
    """A float output of a few numbers counts as at least as large as its `typical` magnitude."""
    if got.shape != expected.shape:
        return QuantError(method, name, shapes=(got.shape, expected.shape))
    if is_whole(expected):
        return QuantError(
            method, name, share_equal=float(np.mean(got == expected)) if got.size else None
        )
    ours, eagers = (side.astype(np.float64).reshape(-1) for side in (got, expected))
    is_finite = np.isfinite(eagers)
    if not np.array_equal(is_finite, np.isfinite(ours)):
        return QuantError(method, name, math.inf, 0)
    if not is_finite.any():
        return QuantError(method, name)
    ours, eagers = ours[is_finite], eagers[is_finite]
    distance, own, length = (float(np.linalg.norm(x)) for x in (ours - eagers, ours, eagers))
    cosine = float(ours @ eagers) / (own * length) if own * length else float(not distance)
    if eagers.size < LEAST_ELEMENTS:
        length = max(length, typical * math.sqrt(eagers.size))
    return QuantError(method, name, distance / (length or 1), cosine)


def _finite(array: Array) -> Array:
    return np.nan_to_num(array.astype(np.float64), nan=0, posinf=0, neginf=0)


def error_of_worst_part(got: Array, expected: Array) -> float:
    """Of the worst row, or of the median element: a few huge numbers hide neither."""
    eagers = _finite(expected)
    difference, errors = np.abs(_finite(got) - eagers), [0.0]
    sizes = np.abs(eagers[eagers != 0])
    is_probability = eagers.min(initial=0) >= 0 and eagers.max(initial=0) <= 1
    if sizes.size >= LEAST_ELEMENTS and not is_probability:  # most of those are next to nothing
        errors.append(float(np.median(difference[eagers != 0] / sizes)))
    if sizes.size and eagers.ndim > 1 and eagers.shape[-1] >= LEAST_ELEMENTS:
        distances, lengths = (np.linalg.norm(x, axis=-1) for x in (difference, eagers))
        errors.append(float((distances / np.fmax(lengths, np.sqrt(np.mean(lengths**2)))).max()))
    return max(errors)


def _rows(array: Array, axis: int) -> Array:
    return _finite(np.moveaxis(array, axis, 0)).reshape(array.shape[axis], -1)


def _from_nearest(rows: Array, others: Array) -> float:
    some = rows[:: -(-len(rows) * len(others) // _MOST_DISTANCES)]
    squares = (some**2).sum(1)
    nearest = (squares[:, None] + (others**2).sum(1) - 2 * some @ others.T).min(1).clip(0)
    return math.sqrt(nearest.sum() / (squares.sum() or 1))


def error_in_any_order(got: Array, expected: Array, axis: int) -> float:
    """Between items that were picked and ranked, such as boxes. Those of the shorter list must each
    be near one of the other."""
    if not (got.size and expected.size):
        return float(got.shape != expected.shape)
    if np.isfinite(expected).all() and not np.isfinite(got).all():
        return math.inf
    ours, eagers = _rows(got, axis), _rows(expected, axis)
    if ours.shape[1] != eagers.shape[1]:
        ours, eagers = ours.reshape(-1, 1), eagers.reshape(-1, 1)
    pairs = [(a, b) for a, b in ((ours, eagers), (eagers, ours)) if len(a) <= len(b)]
    if not is_whole(expected):
        return max(_from_nearest(*pair) for pair in pairs)
    _, kinds = np.unique(np.concatenate([ours, eagers]), axis=0, return_inverse=True)
    counts = [
        np.bincount(own, minlength=kinds.size) for own in np.split(kinds.ravel(), [len(ours)])
    ]
    return 1 - float(np.minimum(*counts).sum()) / min(len(ours), len(eagers))


def share_wrong(got: Array, expected: Array, is_wrong: Array) -> float:
    """Of the elements that are not background: a mask may be 98% right with its object missing."""
    values, counts = np.unique(expected, return_counts=True)
    if 2 * counts.max() <= expected.size:
        return float(np.mean(is_wrong))
    background = values[counts.argmax()]
    foreground = np.count_nonzero((got != background) | (expected != background))
    return int(is_wrong.sum()) / max(float(foreground), expected.size / 100)

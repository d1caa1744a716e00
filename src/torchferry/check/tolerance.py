"""What it means to match eager PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from torchferry.emulate import Call
from torchferry.errors import MismatchError
from torchferry.ir.dtype import HALVES
from torchferry.ir.value import Array

TOLERANCE = 1e-4
"""Of the largest magnitude in eager's output."""
JITTER = 1e-5
"""Numbers move by this share to show what rounding can do: more than it, and less than a fault."""


@dataclass(frozen=True)
class Sample:
    """One call, and eager's answer."""

    method: str
    inputs: Sequence[Array]
    outputs: dict[str, Array]

    @property
    def call(self) -> Call:
        return Call(self.method, self.inputs)


def _first(flags: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(flags), flags.shape)))


def _widened(got: Array, expected: Array) -> tuple[Array, Array, Any]:
    """Also one unit in each element's last place: two close numbers may round that far apart."""
    kind, wide = ml_dtypes.finfo(expected.dtype), expected.astype(np.float32)
    power = np.frexp(np.fmax(np.abs(wide), float(kind.smallest_normal)))[1]
    return got.astype(np.float32), wide, np.ldexp(float(kind.eps), power - 1)


def relative_error(name: str, got: Array, expected: Array) -> float:
    """Raise MismatchError unless the arrays match."""
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        raise MismatchError(
            f"{name} is {got.dtype}{list(got.shape)}; "
            f"eager gives {expected.dtype}{list(expected.shape)}"
        )
    last_place: Any = 0
    if any(expected.dtype == half.numpy for half in HALVES):
        got, expected, last_place = _widened(got, expected)
    wrong, error = np.asarray(got != expected), 0.0
    if expected.dtype.kind == "f":
        is_finite = np.isfinite(expected) & np.isfinite(got)
        ours, eagers = (np.where(is_finite, side, 0).astype(np.float64) for side in (got, expected))
        distance, largest = np.abs(ours - eagers), np.abs(eagers).max(initial=0)
        distance = np.fmax(distance - last_place, 0)
        error = float(distance.max(initial=0) / (largest or 1))
        are_both_nan = np.isnan(got) & np.isnan(expected)
        wrong = np.where(is_finite, distance > TOLERANCE * largest, wrong & ~are_both_nan)
    if wrong.any():
        at = _first(wrong)
        size = f" by up to {error:.1e} of its largest magnitude" if error > TOLERANCE else ""
        raise MismatchError(
            f"{name} differs from eager{size} in {wrong.sum()} of {wrong.size} elements; "
            f"at {list(at)} it is {got[at]} and eager gives {expected[at]}"
        )
    return error


def largest_error(sample: Sample, outputs: Sequence[Array], context: str) -> float:
    errors = (
        relative_error(f"{context}: {sample.method}'s {name}", np.asarray(got), expected)
        for got, (name, expected) in zip(outputs, sample.outputs.items(), strict=True)
    )
    return max(errors, default=0.0)


def is_match(got: Array, expected: Array) -> bool:
    try:
        relative_error("", np.asarray(got), expected)
    except MismatchError:
        return False
    return True


def matches(sample: Sample, outputs: Sequence[Array]) -> bool:
    return all(is_match(*pair) for pair in zip(outputs, sample.outputs.values(), strict=True))

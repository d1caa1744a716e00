"""The window functions of the top level, such as torch.hann_window."""

from __future__ import annotations

from collections.abc import Callable
from operator import index as as_int
from typing import Any

import numpy as np

from .._core import Array, Tensor, as_dtype, number, operator
from .creation import created
from .special import mapped


def _window(
    name: str,
    profile: Callable[[Array], Array],
    length: int,
    periodic: bool,
    dtype: Any = None,
    **options: Any,
) -> Tensor:
    """The profile is over -1 to 1. A periodic window stops one step short of its end."""
    kind, length = as_dtype(dtype), as_int(length)
    if not kind.is_floating_point:
        raise RuntimeError(f"{name}_window expects floating point dtypes, got: {kind}")
    if length < 0:
        raise RuntimeError(
            f"{name}_window requires non-negative window_length, got window_length={length}"
        )
    steps = length if periodic else length - 1
    values = profile(2 * np.arange(length) / steps - 1) if length > 1 else np.ones(length)
    return created(values.astype(kind._numpy), **options)


def _cosines(*weights: float) -> Callable[[Array], Any]:
    return lambda x: sum(weight * np.cos(k * np.pi * x) for k, weight in enumerate(weights))


@operator("torch.hann_window")
def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    return _window("hann", _cosines(0.5, 0.5), window_length, periodic, **options)


@operator("torch.hamming_window")
def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Any,
) -> Tensor:
    profile = _cosines(number(alpha), number(beta))
    return _window("hamming", profile, window_length, periodic, **options)


@operator("torch.blackman_window")
def blackman_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    return _window("blackman", _cosines(0.42, 0.5, 0.08), window_length, periodic, **options)


@operator("torch.bartlett_window")
def bartlett_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    return _window("bartlett", lambda x: 1 - np.abs(x), window_length, periodic, **options)


@operator("torch.kaiser_window")
def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, **options: Any
) -> Tensor:
    def profile(x: Array) -> Any:
        heights = mapped("bessel_i", number(beta) * np.sqrt(np.append(1 - x * x, 1)), order=0)
        return heights._array[:-1] / heights._array[-1]

    return _window("kaiser", profile, window_length, periodic, **options)

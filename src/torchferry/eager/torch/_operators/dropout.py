"""Dropout, of elements or of whole channels, and the alpha dropout of self-normalizing networks."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from .._core import Tensor, number, operator, require_floating, wrap
from .._generator import fill
from .creation import array_like

_SELU_FLOOR = 1.7580993408473766  # minus the least value of SELU


def _noise(input: Tensor, p: float, value: float, by_channel: bool) -> Tensor:
    """0 with the chance p, or else the value."""
    require_floating("dropout", input)
    shape = input._array.shape
    if not by_channel:
        noise = wrap(array_like(input, None))
    elif len(shape) < 2:
        raise RuntimeError("Feature dropout requires at least 2 dimensions in the input")
    else:
        noise = wrap(np.empty(shape[:2] + (1,) * (len(shape) - 2), input._array.dtype))
    fill(noise._array, "draw_mask", None, 1 - p, value)
    return noise


def _register(name: str, by_channel: bool, is_alpha: bool, in_place: bool) -> None:
    @operator(f"torch.{name}{'_' * in_place}", structural=True)
    def dropout(input: Tensor, p: float, train: bool) -> Tensor:
        p = number(p)
        if not 0 <= p <= 1:
            raise RuntimeError(f"dropout probability has to be between 0 and 1, but got {p:g}")
        if not input._array.size or not p or not train:
            return input
        multiply: Callable[[Tensor], Tensor] = input.mul_ if in_place else input.mul

        if p == 1:
            result = multiply(input.new_zeros(()))
        elif not is_alpha:
            result = multiply(_noise(input, p, 1 / (1 - p), by_channel))
        else:
            gain = 1 / math.sqrt((_SELU_FLOOR**2 * p + 1) * (1 - p))
            kept = _noise(input, p, 1, by_channel)
            shift = (kept - 1) * (_SELU_FLOOR * gain) + _SELU_FLOOR * gain * p
            result = multiply(kept * gain).add_(shift)
        return result


for _in_place in (False, True):
    _register("dropout", False, False, _in_place)
    _register("feature_dropout", True, False, _in_place)
    _register("alpha_dropout", False, True, _in_place)
    _register("feature_alpha_dropout", True, True, _in_place)


@operator("torch.native_dropout", structural=True)
def native_dropout(input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is not None and not train:
        return input.clone(), wrap(array_like(input, bool, True))
    mask = wrap(array_like(input, bool)).bernoulli_(1 - p)
    return input * mask * (0.0 if p == 1 else 1 / (1 - p)), mask

"""Finding elements: those that are not zero, in a sorted sequence, or in a set."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core import Tensor, operator, wrap
from .positions import ranked


@operator("nonzero")
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    found = ranked(input._array).nonzero()
    if as_tuple:
        return tuple([wrap(each.astype(np.int64, copy=False)) for each in found])
    rows = np.empty((len(found[0]), input._array.ndim), np.int64)
    for axis in range(input._array.ndim):
        rows[:, axis] = found[axis]
    return wrap(rows)


@operator("argwhere")
def argwhere(input: Tensor) -> Tensor:
    return nonzero(input)

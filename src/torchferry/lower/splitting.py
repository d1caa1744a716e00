"""Cuts a matrix of weights that is too large for one buffer."""

import numpy as np

from torchferry.ir.value import Value
from torchferry.lower.builder import Builder

STEP = 16
"""A part is a whole number of panels, so packing adds nothing to it."""
_MOST_GROWTH = 3
"""Of a matrix's bytes, when it stays in float32 and the others are quantized."""


def split(b: Builder, matrix: Value, axis: int) -> dict[int, Value]:
    """The parts by where they start along `axis`, or none if the matrix can stay whole.

    A table that serves as an embedding and as a layer is cut at the same places for both.
    """
    if matrix.data is None or not matrix.data.size or not b.most_weights:
        return {}
    length, across = matrix.data.shape[axis], matrix.data.shape[1 - axis]
    most_weights = b.most_weights // (_MOST_GROWTH if b.origin.keeps_float else 1)
    most = max(most_weights // across // STEP, 1) * STEP
    starts = range(0, length, most)
    parts = np.split(matrix.data, starts[1:], axis)
    return dict(zip(starts, map(b.constant, parts), strict=True)) if length > most else {}

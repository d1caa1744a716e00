"""Quantizes weights, and packs them in the one layout that every int8 kernel reads."""

import numpy as np
from numpy.typing import NDArray

from torchferry.kernels.tiling import HEADER_WORDS, PANEL, pack_panels

LAYOUT = f"int8-panels{PANEL}c4"
MOST_DEPTH = 1 << 16
"""A longer sum could overflow 32 bits."""


def depth_words(depth: int) -> int:
    """Words of four bytes. Kernels take two at a time."""
    return -(-depth // 8) * 2


def record_words(depth: int) -> int:
    return HEADER_WORDS + depth_words(depth)


def _levels(columns: NDArray[np.float32]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Of [group, an even depth, column], and each column's scale. A scale also keeps the sum of two
    neighbouring weights within 128, so that AVX2's 16-bit sum of two products cannot saturate."""
    parts = columns / np.float32(127)
    reach = np.abs(parts).max(1), np.abs(parts[:, ::2] + parts[:, 1::2]).max(1)
    scales = np.maximum(np.maximum(*reach), np.finfo(np.float32).tiny)[:, None]
    return np.rint(columns / scales).astype(np.int8), scales


def dequantized(columns: NDArray[np.float32]) -> NDArray[np.float32]:
    """What packing makes of the weights [column, depth]."""
    depth = columns.shape[1]
    levels, scales = _levels(np.pad(columns, ((0, 0), (0, depth % 2))).T[None])
    return np.asarray(levels * scales, np.float32)[0, :depth].T


def pack(matrices: NDArray[np.float32], taps: int) -> NDArray[np.generic]:
    """Turn [group, taps * depth, column] into words [group, panel, 2 + taps * words, PANEL].

    A panel starts with its columns' scales and their sums.
    """
    groups, total, columns = matrices.shape
    padding = (0, 0), (0, 0), (0, 4 * depth_words(total // taps) - total // taps), (0, 0)
    padded = np.pad(matrices.reshape(groups, taps, -1, columns), padding)
    levels, scales = _levels(padded.reshape(groups, -1, columns))
    fours = np.ascontiguousarray(levels.reshape(groups, -1, 4, columns).swapaxes(2, 3))
    sums = levels.sum(1, np.int32, keepdims=True)
    words = scales.view(np.int32), sums, fours.view(np.int32)[..., 0]
    return pack_panels(np.concatenate(words, 1))

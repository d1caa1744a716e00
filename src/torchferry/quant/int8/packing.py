"""Quantizes weights, and packs them in the one layout that every int8 kernel reads."""

import numpy as np
from numpy.typing import NDArray

from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, Shape, as_shape
from torchferry.ir.nodes import Matmul
from torchferry.ir.scalar import Expr, apply, load, position
from torchferry.kernels.tiling import PANEL, pack_panels
from torchferry.quant.format import Numbers, Packed, Place, Stored

LAYOUT = f"int8-panels{PANEL}c4"
HEADER_WORDS = 2
"""What comes before the levels, in a quantized row and in each column of a panel."""
MOST_TERMS = 1 << 16
"""A longer sum could overflow 32 bits."""
_TINY = np.finfo(np.float32).tiny


def _depth_words(depth: int) -> int:
    """Words of four bytes. Kernels take two at a time."""
    return -(-depth // 8) * 2


def _levels(columns: NDArray[np.float32]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Of [group, an even depth, column], and each column's scale. A scale also keeps the sum of two
    neighbouring weights within 128, so that AVX2's 16-bit sum of two products cannot saturate."""
    parts = columns / np.float32(127)
    reach = np.abs(parts).max(1), np.abs(parts[:, ::2] + parts[:, 1::2]).max(1)
    scales = np.maximum(np.maximum(*reach), _TINY)[:, None]
    return np.rint(columns / scales).astype(np.int8), scales


def pack(weights: Numbers) -> Packed | None:
    """As words [group, panel, 2 + taps * words, PANEL]. A panel starts with its columns' scales and
    their sums."""
    if not np.isfinite(weights).all():
        return None
    groups, _, depth, columns = weights.shape
    padding = (0, 0), (0, 0), (0, 4 * _depth_words(depth) - depth), (0, 0)
    padded = np.pad(np.asarray(weights, np.float32), padding)
    levels, scales = _levels(padded.reshape(groups, -1, columns))
    fours = np.ascontiguousarray(levels.reshape(groups, -1, 4, columns).swapaxes(2, 3))
    sums = levels.sum(1, np.int32, keepdims=True)
    words = scales.view(np.int32), sums, fours.view(np.int32)[..., 0]
    return Packed(pack_panels(np.concatenate(words, 1)), scales[:, 0])


def dequantize(stored: Stored, place: Place) -> Expr:
    assert stored.scales
    group, tap, at, column = place
    word = HEADER_WORDS + tap * _depth_words(stored.depth) + at // 4
    four = load(stored.weights, (group, column // PANEL, word, column % PANEL))
    level = apply("tf_shift_right", four, position(at % 4 * 8).to(DType.int32)).to(DType.int8)
    return level.to(DType.float32) * load(stored.scales, (group, column))


def input_words(node: Matmul) -> Shape:
    """The tf_records that int8.h asks room for."""
    records: Index = node.grid[0]
    if node.window:
        images, height, width, _ = node.input.shape
        pixels = records if node.taps == 1 else images * (height * width + 1)
        records = pixels * node.weights.shape[0]
    return as_shape((records, HEADER_WORDS + _depth_words(node.depth.most)))


def input_round_trip(rows: Numbers, taps: int) -> Numbers:
    """Each row has a range, unless taps mix several rows: then each image has."""
    axes = (-1,) if taps == 1 else (-2, -1)
    lowest, highest = (pick(axes, keepdims=True, initial=0) for pick in (rows.min, rows.max))
    scale = np.maximum(highest / 255 - lowest / 255, _TINY)
    return np.asarray(np.rint(rows / scale) * scale)

"""Quantizes weights in blocks, and packs them in the one layout that every blockwise kernel reads.

A weight is scale * step * (level - zero / 16). Each column has a float32 scale, and each of its
blocks a byte for the step. At 8 bits, levels are signed and the zero point is 0.

The bytes are [panel, block, byte]. A block holds its levels as [word, column, 4], then its columns'
steps. At 4 bits, words 4 to 7 are the high halves of words 0 to 3, and the zero points come last.
"""

import numpy as np
from numpy.typing import NDArray

from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, Shape, as_shape
from torchferry.ir.nodes import Matmul
from torchferry.ir.scalar import Expr, apply, load, position
from torchferry.kernels.tiling import PANEL
from torchferry.quant.format import Numbers, Packed, Place, Stored

DEPTH = 32
INPUT_WORDS = DEPTH // 4 + 2
"""Of a tf_levels."""
REFITS = 3
_CACHED_WEIGHTS = 1 << 16
_TINY = np.finfo(np.float32).tiny

Floats = NDArray[np.floating]
Bytes = NDArray[np.uint8]


def _block_count(depth: int) -> int:
    return -(-depth // DEPTH)


def _nearest(weights: Floats, steps: Floats, zeros: Floats) -> Floats:
    levels = weights * (1 / steps)
    levels += zeros
    return np.rint(levels, out=levels).clip(0, 15, out=levels)


def _fitted(weights: Floats) -> tuple[Floats, Floats]:
    """Each block's step and zero point: from its range, then by least squares on its levels."""
    lowest, mean = np.minimum(weights.min(0), 0), weights.mean(0)
    steps = np.maximum((np.maximum(weights.max(0), 0) - lowest) / 15, 1e-12)
    zeros = -lowest / steps
    for _ in range(REFITS):
        levels = _nearest(weights, steps, zeros)
        middle = levels.mean(0)
        levels -= middle
        spread, along = (np.einsum("dcb,dcb->cb", levels, other) for other in (levels, weights))
        slope = np.maximum(along / np.maximum(spread, 0.5), 1e-12)
        intercept = middle - mean / slope
        is_better = (spread > 0.5) & (intercept >= 0) & (intercept < 255 / 16)
        steps, zeros = np.where(is_better, slope, steps), np.where(is_better, intercept, zeros)
    return steps, zeros


def _quantized(weights: Floats, bits: int) -> tuple[Bytes, list[Floats], Floats]:
    """Takes [depth in block, column, block], within 1. Levels, bytes per block, and scales."""
    if bits == 8:
        steps = np.ceil(np.abs(weights).max(0) * 255).clip(1, 255)
        levels = np.rint(weights * (127 * 255 / steps)).astype(np.int8).view(np.uint8)
        return levels, [steps], np.full(weights.shape[1], 1 / (127 * 255), np.float32)
    exact, zeros = _fitted(weights)
    scales = exact.max(1, keepdims=True) / 255
    steps, sixteenths = np.ceil(exact / scales - 0.25).clip(1, 255), np.rint(zeros * 16)
    levels = _nearest(weights, steps * scales, sixteenths / 16).astype(np.uint8)
    # A block of zeros must stay one, or pruned weights would come back.
    steps[exact <= 1e-12] = 0
    return levels[: DEPTH // 2] | levels[DEPTH // 2 :] << 4, [steps, sixteenths], scales[:, 0]


def pack(matrices: Numbers, bits: int) -> Packed | None:
    """A few panels at a time, so that a large layer is never all in float32."""
    ((matrix,),) = matrices
    columns = matrix.T
    panels, blocks = -(-len(columns) // PANEL), _block_count(columns.shape[1])
    packed = np.empty((panels, blocks, PANEL * (4 * bits + 8 // bits)), np.uint8)
    scales = np.empty(panels * PANEL, np.float32)
    run = max(_CACHED_WEIGHTS // (PANEL * blocks * DEPTH), 1)
    for first in range(0, panels, run):
        out = packed[first : first + run]
        own = slice(first * PANEL, (first + len(out)) * PANEL)
        part = np.zeros((len(out) * PANEL, blocks * DEPTH), np.float32)
        part[: len(columns[own]), : columns.shape[1]] = columns[own]
        reach = np.maximum(np.abs(part).max(1), _TINY)
        if not np.isfinite(reach).all():
            return None
        part /= reach[:, None]
        # With a block's depth first, NumPy reduces over it with whole vectors.
        weights = np.ascontiguousarray(part.reshape(-1, blocks, DEPTH).transpose(2, 0, 1))
        levels, tails, relative = _quantized(weights, bits)
        scales[own] = relative * reach
        words = levels.reshape(bits, 4, len(out), PANEL, blocks).transpose(2, 4, 0, 3, 1)
        per_block = (tail.reshape(len(out), PANEL, blocks).swapaxes(1, 2) for tail in tails)
        pieces: list[NDArray[np.generic]] = [words.reshape(len(out), blocks, -1), *per_block]
        np.concatenate(pieces, 2, out=out, casting="unsafe")
    return Packed(packed.view(np.int8), scales)


def dequantize(stored: Stored, place: Place, bits: int) -> Expr:
    assert stored.scales
    at, column = place.depth, place.column
    lane, tail = column % PANEL, 4 * bits * PANEL

    def byte(offset: Index) -> Expr:
        return load(stored.weights, (column // PANEL, at // DEPTH, offset)).to(DType.int32)

    level = byte((at % (4 * bits) // 4 * PANEL + lane) * 4 + at % 4)
    step, scale = apply("and", byte(lane + tail), 255), load(stored.scales, (column,))
    if bits == 8:
        return (level * step).to(DType.float32) * scale
    shift = position(at % DEPTH // (DEPTH // 2) * 4).to(DType.int32)
    level = apply("and", apply("tf_shift_right", level, shift), 15)
    zero_point = apply("and", byte(lane + tail + PANEL), 255)
    return ((level * 16 - zero_point) * step).to(DType.float32) / 16 * scale


def input_words(node: Matmul) -> Shape:
    return as_shape((1, node.shape[1], _block_count(node.weights.shape[1].most) * INPUT_WORDS))


def input_round_trip(rows: Numbers, bits: int) -> Numbers:
    """Against 8-bit weights, the scale also keeps the sum of two neighbours within a byte."""
    *outer, depth = rows.shape
    padded = np.pad(rows, [(0, 0)] * len(outer) + [(0, -depth % DEPTH)])
    blocks = padded.reshape(*outer, -1, DEPTH)
    reach = np.abs(blocks).max(-1, keepdims=True)
    if bits == 8:
        pairs = blocks[..., ::2] + blocks[..., 1::2]
        reach = np.maximum(reach, np.abs(pairs).max(-1, keepdims=True))
    scale = np.maximum(reach / 127, _TINY)
    return np.asarray(np.rint(blocks / scale) * scale).reshape(padded.shape)[..., :depth]

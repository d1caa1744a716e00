"""The sums by which a library knows its weights, as runtime/c/checksum.c computes them."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_STRIPE_ROWS = 1024
_BLOCK_BYTES = 1 << 16
_CHUNK_BYTES = 8 * _BLOCK_BYTES
_COUNTS = np.arange(_STRIPE_ROWS, 0, -1, dtype=np.uint64)
"""How often each row of a stripe is in Fletcher's second sum."""


def _total(lanes: NDArray[np.uint64]) -> int:
    """The sum of each one's tf_random_bits."""
    bits = lanes + np.arange(1, len(lanes) + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return int((bits ^ bits >> np.uint64(31)).sum())


def checksum(path: Path) -> tuple[int, int]:
    firsts, seconds = [], []
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            words = np.frombuffer(chunk + bytes(-len(chunk) % _BLOCK_BYTES), "<u8")
            folded = (words ^ words >> np.uint64(32)).reshape(-1, _STRIPE_ROWS, 2)
            lanes = folded.transpose(0, 2, 1).reshape(-1, _STRIPE_ROWS)
            firsts.append(lanes.sum(1))
            seconds.append(lanes @ _COUNTS)
    return _total(np.concatenate(firsts)), _total(np.concatenate(seconds))

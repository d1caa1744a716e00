"""What `torch.quasirandom.SobolEngine` calls."""

from __future__ import annotations

import numpy as np

from ._core import DType, Tensor, cast, dtypes, wrap
from ._missing import refusal
from ._sobol_directions import HEXADECIMAL

_BITS = 30


def _sobol_engine_initialize_state_(state: Tensor, dimension: int) -> Tensor:
    if dimension > len(HEXADECIMAL):
        name = f"torch.quasirandom.SobolEngine of more than {len(HEXADECIMAL)} dimensions"
        raise NotImplementedError(refusal(name))
    directions = bytes.fromhex("".join(HEXADECIMAL[:dimension]))
    state._array[...] = np.frombuffer(directions, ">u4").reshape(dimension, _BITS)
    return state


def _sobol_engine_scramble_(state: Tensor, ltm: Tensor, dimension: int) -> Tensor:
    """Multiplies each number's bits by its dimension's unit lower triangular matrix, modulo 2."""
    places = np.arange(_BITS)[::-1]
    bits = (state._array[..., None] >> places) & 1
    matrices = ltm._array | np.eye(_BITS, dtype=np.int64)
    state._array[...] = (((bits @ matrices.mT) & 1) << places).sum(-1)
    return state


def _check_range(n: int, generated: int) -> None:
    if n < 0 or generated + n >= 2**_BITS:
        raise RuntimeError(f"cannot advance by {n} from point {generated} of a Sobol sequence")


def _sobol_engine_draw(
    quasi: Tensor, n: int, state: Tensor, dimension: int, generated: int, dtype: DType | None
) -> tuple[Tensor, Tensor]:
    """The points, and the last one as integers."""
    _check_range(n, generated)
    counts = np.arange(generated + 1, generated + n + 1, dtype=np.int64)
    lowest_bits = np.bitwise_count((counts & -counts) - 1)
    points = np.bitwise_xor.accumulate(np.vstack([quasi._array, state._array.T[lowest_bits]]))
    return cast(wrap(points[1:] / 2**_BITS), dtype or dtypes.float32), wrap(points[-1].copy())


def _sobol_engine_ff_(
    quasi: Tensor, n: int, state: Tensor, dimension: int, generated: int
) -> Tensor:
    """A point is the exclusive or of the directions that its number's Gray code picks."""
    _check_range(max(n, 0), generated)
    changed = generated ^ (generated + max(n, 0))
    picked = ((changed ^ (changed >> 1)) >> np.arange(_BITS)) & 1
    quasi._array ^= np.bitwise_xor.reduce(state._array * picked, axis=1)
    return quasi

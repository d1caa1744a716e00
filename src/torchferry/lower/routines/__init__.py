"""Hand-written C for operators that are algorithms, such as sorting, and for rare functions.

An operator names the module of the function that it calls, and a library gets only those.
"""

from pathlib import Path

from torchferry.runtime import RUNTIME
from torchferry.runtime.modules import CModule


def routines(name: str, *needs: CModule) -> CModule:
    """NAME.h, with NAME.c if there is one."""
    written = sorted(Path(__file__).parent.glob(f"{name}.[ch]"))
    return CModule(name, written, needs=(RUNTIME, *needs), header=f"{name}.h")


KEYS = routines("keys")
REAL = routines("real")
VECTORS = routines("vectors")

BESSEL = routines("bessel", REAL)
BITS = routines("bits")
BOXES = routines("boxes")
ELIMINATION = routines("elimination", VECTORS)
FOURIER = routines("fourier")
GAMMA = routines("gamma", REAL)
GAUSSIAN = routines("gaussian", REAL)
MATRIX_EXP = routines("matrix_exp", VECTORS)
ORTHOGONAL = routines("orthogonal", VECTORS)
PIXELS = routines("pixels")
POLYNOMIALS = routines("polynomials", REAL)
SORTING = routines("sorting", KEYS)

DISTRIBUTIONS = routines("distributions", GAMMA)
INTROSORT = routines("introsort", SORTING)
PATHWISE = routines("pathwise", GAMMA)

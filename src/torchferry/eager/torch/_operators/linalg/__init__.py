"""The operators of torch.linalg that factor or solve, and their older names.

As in PyTorch, they refuse half precision, which they can see since they are declared structural.
"""

from . import (  # noqa: F401
    cholesky,
    determinants,
    ldl,
    least_squares,
    lu,
    matrix_functions,
    qr,
    solving,
    spectral,
    triangular,
)

"""From ATen to the IR. Each family module registers its operators in `table`."""

from torchferry.lower import (  # noqa: F401
    attention,
    control,
    convolution,
    creation,
    elementwise,
    indexing,
    matmul,
    normalization,
    pooling,
    reductions,
    resizing,
    views,
)
from torchferry.lower.methods import lower

__all__ = ["lower"]

"""Element types."""

from enum import Enum

import ml_dtypes
import numpy as np


class DType(Enum):
    """The values are those of `enum tf_dtype`."""

    float32 = 1
    float64 = 2
    int8 = 3
    int16 = 4
    int32 = 5
    int64 = 6
    uint8 = 7
    bool = 8
    float16 = 9
    bfloat16 = 10

    @property
    def numpy(self) -> np.dtype[np.generic]:
        return np.dtype(ml_dtypes.bfloat16 if self == DType.bfloat16 else self.name)

    @property
    def bytes(self) -> int:
        return self.numpy.itemsize


FLOATS = (DType.float32, DType.float64)
HALVES = (DType.float16, DType.bfloat16)
"""These are only stored, and cast to and from float32."""

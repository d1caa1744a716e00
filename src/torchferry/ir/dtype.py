"""Element types."""

from enum import Enum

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

    @property
    def numpy(self) -> np.dtype[np.generic]:
        return np.dtype(self.name)

    @property
    def bytes(self) -> int:
        return self.numpy.itemsize


FLOATS = (DType.float32, DType.float64)

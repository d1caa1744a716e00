"""Tensors, and strided views of them."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, Shape, as_shape, product, row_major_strides

Array = NDArray[np.generic]


@dataclass(frozen=True, eq=False)
class Value:
    """A row-major tensor that is written once. A constant has `data`."""

    name: str
    dtype: DType
    shape: Shape
    data: Array | None = field(default=None, repr=False)
    layout: str = "row-major"
    is_embedding: bool = False
    """A constant table that only embedding layers read."""
    keeps_float: bool = False
    """Such a table, or a KV cache, that is not to be quantized."""

    @staticmethod
    def constant(name: str, data: Array, layout: str = "row-major") -> Value:
        return Value(name, DType[data.dtype.name], as_shape(data.shape), data, layout)

    @cached_property
    def count(self) -> Index:
        return product(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def most_bytes(self) -> int:
        return max(self.count.most, 0) * self.dtype.bytes

    @property
    def signature(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class View:
    """How a tuned kernel reads a value: at any strides, so long as rows are contiguous."""

    value: Value
    shape: Shape
    strides: Shape
    offset: Index
    must_be_dense: bool = False
    """The kernel reads it row-major, just as it is: it is neither strided nor packed again."""

    @staticmethod
    def of(value: Value, must_be_dense: bool = False) -> View:
        return View(value, value.shape, row_major_strides(value.shape), Index.of(0), must_be_dense)

"""Aliases for annotations."""

import os
from collections.abc import Sequence
from typing import IO, TypeAlias

from ._core import DType, Size, Tensor
from ._core.placement import device, layout
from ._missing import fallback

Device: TypeAlias = device | str | int | None
FileLike: TypeAlias = str | os.PathLike[str] | IO[bytes]
Number: TypeAlias = int | float | bool
_Number = (int, float, bool)
_TensorOrTensors: TypeAlias = Tensor | Sequence[Tensor]
_TensorOrOptionalTensors: TypeAlias = Tensor | Sequence[Tensor | None]
_size: TypeAlias = Size | list[int] | tuple[int, ...]
_bool, _int, _float, _device, _dtype, _layout = bool, int, float, device, DType, layout

__getattr__ = fallback(__name__)

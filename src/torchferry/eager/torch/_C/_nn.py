"""The operators behind `torch.nn.functional`."""

from __future__ import annotations

from typing import Any

from .._core import DType, Tensor, as_dtype
from .._core.placement import device as Device
from .._core.table import NAMESPACES
from .._missing import fallback


def _parse_to(*args: Any, **kwargs: Any) -> tuple[Device | None, DType | None, bool, Any]:
    """The arguments of `Module.to`."""
    if "tensor" in kwargs:
        args = (kwargs.pop("tensor"), *args)
    if args and isinstance(args[0], Tensor):
        args = (args[0].device, args[0].dtype, *args[1:])
    elif args and isinstance(args[0], (DType, type)):
        args = (None, *args)
    return _to(*args, **kwargs)


def _to(
    device: Any = None, dtype: Any = None, non_blocking: bool = False, *, memory_format: Any = None
) -> tuple[Device | None, DType | None, bool, Any]:
    place = None if device is None else Device(device)
    return place, None if dtype is None else as_dtype(dtype), non_blocking, memory_format


globals().update(NAMESPACES["nn"])
__getattr__ = fallback(__name__)

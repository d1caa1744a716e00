"""Devices, layouts and memory formats. Tensors are always dense, and on the CPU."""

from __future__ import annotations

import re
from typing import Any

_DEVICE_TYPES = "cpu|cuda|mps|xpu|meta|xla|mtia|hpu|ipu|hip|vulkan|lazy|maia|privateuseone"


class device:
    __module__ = "torch"
    __slots__ = ("index", "type")
    type: str
    index: int | None

    def __init__(self, type: str | int | device, index: int | None = None) -> None:
        if isinstance(type, int):
            raise RuntimeError("Cannot access accelerator device when none is available.")
        match = re.fullmatch(rf"({_DEVICE_TYPES})(?::(\d+))?", str(type))
        if match is None:
            raise RuntimeError(f"Expected a device type such as cpu in device string: {type}")
        self.type = match[1]
        self.index = int(match[2]) if match[2] else index

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type={self.type!r}{index})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self) -> int:
        return hash((self.type, self.index))

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (self.type,) if self.index is None else (self.type, self.index)

    def __enter__(self) -> device:
        check_placement(self)
        return self

    def __exit__(self, *_: object) -> None:
        pass


class _Constant:
    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"torch.{self._name}"

    def __reduce__(self) -> str:
        return self._name


class layout(_Constant):
    __module__ = "torch"


class memory_format(_Constant):
    __module__ = "torch"


CPU = device("cpu")
_SPARSE = ("sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc", "jagged")
LAYOUTS = {name: layout(name) for name in ("strided", "_mkldnn", *_SPARSE)}
strided = LAYOUTS["strided"]
contiguous_format = memory_format("contiguous_format")
preserve_format = memory_format("preserve_format")
channels_last = memory_format("channels_last")
channels_last_3d = memory_format("channels_last_3d")


def check_placement(where: Any = None, layout: Any = None, pin_memory: Any = False) -> None:
    """Refuses all but what a dense tensor on the CPU would have."""
    if where is not None and where is not CPU and device(where).type != "cpu":
        raise NotImplementedError(f"the device '{where}': this build of torch has only the CPU")
    if layout is not None and layout is not strided:
        raise NotImplementedError(f"the layout {layout}")
    if pin_memory:
        raise NotImplementedError("pin_memory=True: this build of torch has only the CPU")


def axis_order(format: memory_format | None, rank: int) -> tuple[int, ...]:
    """From the axis with the longest stride to that with the shortest."""
    if format is not channels_last and format is not channels_last_3d:
        if format is not None and not isinstance(format, memory_format):
            raise TypeError(f"expected a torch.memory_format, not {type(format).__name__}")
        return tuple(range(rank))
    needed = 4 if format is channels_last else 5
    if rank != needed:
        raise RuntimeError(f"required rank {needed} tensor to use {format._name} format")
    return (0, *range(2, rank), 1)

"""With no devices to share the work, `DataParallel` only wraps, as it does in PyTorch."""

from __future__ import annotations

from typing import Any

from torch.nn.modules import Module

from .._missing import fallback


class DataParallel(Module):
    def __init__(
        self, module: Module, device_ids: object = None, output_device: object = None, dim: int = 0
    ) -> None:
        super().__init__()
        self.module = module
        self.device_ids: list[int] = []

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)


__getattr__ = fallback(__name__)

"""Every private PyTorch API that capture uses, and every patch of PyTorch."""

from torchferry.capture.compat.lock import torch_lock

__all__ = ["torch_lock"]

"""Every private PyTorch API that torchferry uses, and every patch of PyTorch or Pyro."""

from torch.utils import _pytree as pytree

from torchferry.capture.compat.patch import Phase, torch_lock
from torchferry.capture.compat.table import patched

__all__ = ["Phase", "patched", "pytree", "torch_lock"]

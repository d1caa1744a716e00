"""A small package named `torch`, which runs eager PyTorch code on every target."""

from torchferry.eager.package import install
from torchferry.eager.wheels import write_wheels

__all__ = ["install", "write_wheels"]

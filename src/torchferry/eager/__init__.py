"""A small package named `torch`, which runs eager PyTorch code on every target."""

from torchferry.eager.package import install

__all__ = ["install"]

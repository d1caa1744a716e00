"""Measures torchferry against eager PyTorch, on PyTorch's operator tests and on whole models."""

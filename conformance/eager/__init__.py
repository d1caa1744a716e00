"""Measures torchferry's eager torch against PyTorch, on PyTorch's operator tests."""

"""Comparing a library with PyTorch."""

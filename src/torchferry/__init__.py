"""Compile a PyTorch program into one small native library."""

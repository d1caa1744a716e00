"""Every private PyTorch API that capture uses, and every patch of PyTorch."""

"""What `torch.compile` makes of a module. Nothing is compiled, but checkpoints' keys agree."""

from __future__ import annotations

from typing import Any

import torch.nn


class OptimizedModule(torch.nn.Module):
    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.training = module.training
        self._orig_mod = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._orig_mod(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        module = super().__getattr__("_orig_mod")
        return module if name == "_orig_mod" else getattr(module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_wrapping = "_orig_mod" in vars(self).get("_modules", ())
        if is_wrapping and name != "_orig_mod":
            setattr(self._orig_mod, name, value)
        if not is_wrapping or name in ("_orig_mod", "training"):
            super().__setattr__(name, value)

"""Reverse-mode differentiation."""

import importlib
from typing import Any

from .._core import Tensor
from .._missing import fallback
from .function import Function
from .grad_mode import (
    detect_anomaly,
    enable_grad,
    inference_mode,
    no_grad,
    set_detect_anomaly,
    set_grad_enabled,
)
from .gradients import backward, grad

__all__ = [
    "Function",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "grad",
    "inference_mode",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]


class _VariableMeta(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)

    def __call__(cls, data: Tensor, requires_grad: bool = False) -> Any:
        return data.detach().requires_grad_(requires_grad)


class Variable(metaclass=_VariableMeta):
    """The name that tensors with gradients once had."""


_fallback = fallback(__name__)


def __getattr__(name: str) -> Any:
    if name not in ("gradcheck", "gradgradcheck"):
        return _fallback(name)
    checks = importlib.import_module(f"{__name__}.gradcheck")
    # The function takes its module's name, as it does in PyTorch.
    globals().update(gradcheck=checks.gradcheck, gradgradcheck=checks.gradgradcheck)
    return globals()[name]

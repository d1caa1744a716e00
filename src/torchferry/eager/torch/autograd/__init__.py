"""Reverse-mode differentiation."""

import importlib
import sys
import warnings
from types import ModuleType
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

    def __call__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Any:
        if volatile:
            warnings.warn("volatile was removed and has no effect. Use no_grad.", stacklevel=2)
        return data.detach().requires_grad_(requires_grad)


class Variable(metaclass=_VariableMeta):
    """The name that tensors with gradients once had."""


class _Package(ModuleType):
    """`gradcheck` is a function, even once the import system has set its module under that name."""

    @property
    def gradcheck(self) -> Any:
        return importlib.import_module(_CHECKS).gradcheck

    @gradcheck.setter
    def gradcheck(self, module: ModuleType) -> None:
        pass


_CHECKS = f"{__name__}.gradcheck"
sys.modules[__name__].__class__ = _Package
__getattr__ = fallback(__name__, lazy={"gradgradcheck": _CHECKS})

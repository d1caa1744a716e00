"""Mixed precision, which can only be off. On an absent device it is, as in PyTorch."""

from __future__ import annotations

import warnings
from contextlib import ContextDecorator
from typing import Any, TypeVar

from ._core import dtypes
from ._missing import fallback, refusal

_T = TypeVar("_T")


def _require_off(name: str, device_type: str, enabled: bool) -> None:
    if enabled and device_type == "cpu":
        raise NotImplementedError(refusal(f"torch.amp.{name} with enabled=True"))
    if enabled:
        warnings.warn(f"{device_type} is not available, so {name} is disabled", stacklevel=3)


def is_autocast_available(device_type: str) -> bool:
    return False


def is_autocast_enabled(device_type: str | None = None) -> bool:
    return False


def is_autocast_cpu_enabled() -> bool:
    return False


def get_autocast_dtype(device_type: str) -> dtypes.dtype:
    return dtypes.bfloat16 if device_type == "cpu" else dtypes.float16


def custom_fwd(fwd: Any = None, *, device_type: str, cast_inputs: object = None) -> Any:
    """It casts only where autocast is on."""
    return (lambda function: function) if fwd is None else fwd


def custom_bwd(bwd: Any = None, *, device_type: str) -> Any:
    return custom_fwd(bwd, device_type=device_type)


class autocast(ContextDecorator):
    def __init__(
        self,
        device_type: str,
        dtype: object = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if not isinstance(device_type, str):
            raise ValueError(f"Expected `device_type` of type `str`, got: `{type(device_type)}`")
        _require_off("autocast", device_type, enabled)

    def __enter__(self) -> autocast:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


class GradScaler:
    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        _require_off("GradScaler", str(device), enabled)

    def is_enabled(self) -> bool:
        return False

    def get_scale(self) -> float:
        return 1.0

    def scale(self, outputs: _T) -> _T:
        return outputs

    def unscale_(self, optimizer: object) -> None:
        pass

    def step(self, optimizer: Any, *args: object, **kwargs: object) -> Any:
        return optimizer.step(*args, **kwargs)

    def update(self, new_scale: object = None) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass


__getattr__ = fallback(__name__)

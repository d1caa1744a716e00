"""The functions that checkpoints name, by which tensors are rebuilt."""

from __future__ import annotations

import copyreg
import os
from typing import Any

from ._core import DType, Tensor, wrap
from ._missing import fallback
from .storage import array_over


def _rebuild_tensor(storage: Any, storage_offset: Any, size: Any, stride: Any) -> Tensor:
    return _rebuild_tensor_v2(storage, storage_offset, size, stride, False, None)


def _rebuild_tensor_v2(
    storage: Any,
    storage_offset: Any,
    size: Any,
    stride: Any,
    requires_grad: bool,
    backward_hooks: object,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    dtype: Any = getattr(storage, "_element", None)
    return _rebuild_tensor_v3(
        storage, storage_offset, size, stride, requires_grad, backward_hooks, dtype, metadata
    )


def _rebuild_tensor_v3(
    storage: Any,
    storage_offset: Any,
    size: Any,
    stride: Any,
    requires_grad: bool,
    backward_hooks: object,
    dtype: DType,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    tensor = wrap(array_over(storage, dtype, storage_offset, size, stride))
    # PyTorch conjugates and negates lazily, and saves that as flags.
    if metadata and (metadata.get("conj") or metadata.get("neg")):
        if not storage._is_read:
            raise NotImplementedError("a conjugated or negated view in the legacy format")
        tensor = tensor.conj() if metadata.get("conj") else tensor
        tensor = -tensor if metadata.get("neg") else tensor
    return tensor.requires_grad_() if requires_grad else tensor


def _rebuild_parameter(data: Tensor, requires_grad: bool, backward_hooks: object) -> Any:
    from torch.nn import Parameter

    if not isinstance(data, Tensor):
        raise RuntimeError(f"a parameter needs a tensor, not {type(data).__name__}")
    return Parameter(data, requires_grad)  # type: ignore[arg-type]


def _rebuild_parameter_with_state(
    data: Tensor, requires_grad: bool, backward_hooks: object, state: Any
) -> Any:
    return _set_obj_state(_rebuild_parameter(data, requires_grad, backward_hooks), state)


def _get_obj_state(obj: Tensor) -> Any:
    """The user's attributes, without the tensor's own slots."""
    own = getattr(type(obj), "__getstate__", None)
    if own is not None and own is not getattr(object, "__getstate__", None):
        return own(obj)
    slots = _added_slots(obj)
    return (vars(obj), slots) if slots else vars(obj)


def _added_slots(obj: Tensor) -> dict[str, Any]:
    names = copyreg._slotnames(type(obj))  # type: ignore[attr-defined]
    return {n: getattr(obj, n) for n in names if n not in Tensor.__slots__ and hasattr(obj, n)}


def _set_obj_state(obj: Tensor, state: Any) -> Tensor:
    """The state may come from anyone's file, so it cannot reach the tensor's own slots."""
    for part in state if isinstance(state, tuple) else (state,):
        for name, value in dict(part or {}).items():
            if not isinstance(name, str):
                raise RuntimeError(f"a tensor cannot have the attribute {name!r}")
            if hasattr(Tensor, name) or name.startswith("__"):
                vars(obj)[name] = value
            else:
                setattr(obj, name, value)
    return obj


def _element_size(dtype: DType) -> int:
    return dtype.itemsize


def cpu_count() -> int | None:
    return os.cpu_count()


__getattr__ = fallback(__name__)

"""A tensor's methods for printing, pickling and copying, and for reaching its storage."""

from __future__ import annotations

import copy
import importlib
from collections import OrderedDict
from typing import Any

import numpy as np

from . import _utils
from ._core import Tensor, strides, wrap
from ._core.overriding import DisableTorchFunction
from ._core.tensor import detached
from ._missing import fallback
from .storage import CLASSES, TypedStorage, UntypedStorage, array_over


def __repr__(self: Tensor, *, tensor_contents: str | None = None) -> str:
    printing = importlib.import_module("torch._tensor_str")
    with DisableTorchFunction():
        return printing._str(self, tensor_contents=tensor_contents)


def untyped_storage(self: Tensor) -> UntypedStorage:
    return UntypedStorage._over(strides.memory(self._array)[0])


def storage(self: Tensor) -> TypedStorage:
    return TypedStorage(wrap_storage=untyped_storage(self), dtype=self._dtype)


def _placement(tensor: Tensor) -> tuple[UntypedStorage, int, tuple[int, ...], tuple[int, ...]]:
    """The storage, offset, size and stride."""
    array, itemsize = tensor._array, tensor._dtype.itemsize
    if not array.size:
        return UntypedStorage(), 0, array.shape, tuple(tensor.stride())
    memory, start = strides.memory(array)
    if any(each % itemsize or each < 0 for each in (start, *array.strides)):
        array = np.array(array, order="C")  # a field of NumPy's records, say
        memory, start = strides.memory(array)
    stride = tuple(step // itemsize for step in array.strides)
    return UntypedStorage._over(memory), start // itemsize, array.shape, stride


def __reduce_ex__(self: Tensor, protocol: int) -> tuple[Any, ...]:
    no_hooks: OrderedDict[int, Any] = OrderedDict()
    with DisableTorchFunction():
        untyped, *geometry = _placement(self)
        rest = (*geometry, self.requires_grad, no_hooks)
    rebuild: Any
    if self._dtype in CLASSES:
        typed = TypedStorage(wrap_storage=untyped, dtype=self._dtype)
        rebuild, arguments = _utils._rebuild_tensor_v2, (typed, *rest)
    else:
        rebuild, arguments = _utils._rebuild_tensor_v3, (untyped, *rest, self._dtype)
    state = _utils._get_obj_state(self)
    if type(self) is Tensor and not state:
        return rebuild, arguments
    return _rebuild_from_type_v2, (rebuild, type(self), arguments, state)


def _rebuild_from_type_v2(func: Any, new_type: Any, args: Any, state: Any) -> Tensor:
    if getattr(func, "__module__", None) != _utils.__name__:
        raise RuntimeError(f"a tensor cannot be rebuilt by {func!r}")
    if not (isinstance(new_type, type) and issubclass(new_type, Tensor)):
        raise RuntimeError(f"{new_type!r} is not a class of tensor")
    tensor = _leaf_of(func(*args), new_type)
    if new_type.__setstate__ is __setstate__:  # type: ignore[attr-defined]
        return _utils._set_obj_state(tensor, state)
    tensor.__setstate__(state)
    return tensor


def __setstate__(self: Tensor, state: Any) -> None:
    _utils._set_obj_state(self, state)


def _leaf_of(source: Tensor, cls: type[Tensor]) -> Tensor:
    leaf = detached(source, cls)
    with DisableTorchFunction():
        leaf.requires_grad_(source.requires_grad)
    return leaf


def __deepcopy__(self: Tensor, memo: dict[Any, Any]) -> Tensor:
    if id(self) in memo:
        return memo[id(self)]
    with DisableTorchFunction():
        if not self.is_leaf:
            raise RuntimeError(
                "Only Tensors created explicitly by the user (graph leaves) support the deepcopy "
                "protocol"
            )
        untyped, *geometry = _placement(self)
        array = array_over(untyped.__deepcopy__(memo), self._dtype, *geometry)
        result = memo[id(self)] = detached(wrap(array), type(self))
        result.requires_grad_(self.requires_grad)
        if self.grad is not None:
            result.grad = copy.deepcopy(self.grad, memo)
    vars(result).update(copy.deepcopy(vars(self), memo))
    for name, value in _utils._added_slots(self).items():
        setattr(result, name, copy.deepcopy(value, memo))
    return result


def _is_zerotensor(self: Tensor) -> bool:
    return False


def _fix_weakref(self: Tensor) -> None:
    """PyTorch's weak dictionaries call it, for tensors that only C++ keeps alive."""


for _method in (
    *(__repr__, __reduce_ex__, __setstate__, __deepcopy__),
    *(untyped_storage, storage, _is_zerotensor, _fix_weakref),
):
    setattr(Tensor, _method.__name__, _method)
for _name, _member in ("_typed_storage", storage), ("_cdata", property(id)):
    setattr(Tensor, _name, _member)

__getattr__ = fallback(__name__)

"""The `__torch_function__` protocol."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from . import modes
from .aliasing import as_subclass
from .size import Size
from .tensor import Tensor, disabled_torch_function

_PLAIN = frozenset((Tensor, int, float, bool, str, type(None), slice, Size))
_DIRECT_MEMBERS = (
    *("shape", "dtype", "ndim", "requires_grad", "grad", "grad_fn", "is_leaf"),
    *("size", "dim", "numel", "backward", "register_hook"),
    *("__len__", "__int__", "__float__", "__repr__"),
)


def overriders(arguments: Iterable[Any]) -> list[Any]:
    """One argument of each class that overrides operators, subclasses before their parents."""
    found: list[Any] = []
    for argument in arguments:
        kind = type(argument)
        if kind in _PLAIN:
            continue
        if isinstance(argument, (list, tuple)):
            candidates = overriders(argument)
        elif (
            getattr(kind, "__torch_function__", disabled_torch_function) is disabled_torch_function
        ):
            continue
        else:
            candidates = [argument]
        for new in candidates:
            if all(type(new) is not type(old) for old in found):
                parents = (at for at, old in enumerate(found) if isinstance(new, type(old)))
                found.insert(next(parents, len(found)), new)
    return found


def _is_nested(argument: Any) -> bool:
    return getattr(type(argument), "is_nested", False) is True


def has_torch_function(arguments: Iterable[Any]) -> bool:
    for argument in arguments:
        if type(argument) not in _PLAIN:
            method = getattr(type(argument), "__torch_function__", disabled_torch_function)
            # PyTorch's nested tensors are no overriders, and its fast path would shun one.
            if method is not disabled_torch_function and not _is_nested(argument):
                return modes.thread.overrides
    return False


def has_torch_function_unary(argument: Any) -> bool:
    return type(argument) is not Tensor and has_torch_function((argument,))


def has_torch_function_variadic(*arguments: Any) -> bool:
    return has_torch_function(arguments)


def call_overriders(
    function: Callable[..., Any],
    found: list[Any],
    args: Any,
    kwargs: Any,
    may_decline: bool = False,
) -> Any:
    types = tuple(map(type, found))
    for argument in found:
        result = argument.__torch_function__(function, types, args, kwargs)
        if result is not NotImplemented:
            return result
    if may_decline:
        return NotImplemented
    raise TypeError(
        f"Multiple dispatch failed for 'torch.{function.__name__}'; "
        f"all __torch_function__ handlers returned NotImplemented: {list(types)}"
    )


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    return call_overriders(public_api, overriders(relevant_args), args, kwargs)


class DisableTorchFunction:
    def __enter__(self) -> None:
        self._before, modes.thread.overrides = modes.thread.overrides, False

    def __exit__(self, *_: object) -> None:
        modes.thread.overrides = self._before


def _as_class(result: Any, cls: type[Tensor]) -> Any:
    if isinstance(result, Tensor):
        return result if isinstance(result, cls) else as_subclass(result, cls)
    if isinstance(result, (tuple, list)) and not isinstance(result, Size):
        items = [_as_class(item, cls) for item in result]
        return getattr(result, "_make", type(result))(items)
    return result


def _keep_subclass(
    cls: type[Tensor], func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    if not all(issubclass(cls, each) for each in types):
        return NotImplemented
    with DisableTorchFunction():
        result = func(*args, **(kwargs or {}))
        return result if func == Tensor.grad.__get__ else _as_class(result, cls)  # type: ignore[attr-defined]


def _overridable(function: Callable[..., Any]) -> Callable[..., Any]:
    def member(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        if has_torch_function((self,)):
            return call_overriders(function, [self], (self, *args), kwargs)
        return function(self, *args, **kwargs)

    return member


def _init_subclass(cls: Any, /, **options: Any) -> None:
    """For speed, some of Tensor's members skip the table. An overrider gets ones that ask it."""
    super(Tensor, cls).__init_subclass__(**options)
    method = cls.__torch_function__
    if getattr(method, "__func__", method) in (_keep_subclass, disabled_torch_function):
        return
    for name in _DIRECT_MEMBERS:
        member = vars(Tensor)[name]
        if getattr(cls, name) is not member:
            continue
        if isinstance(member, property):
            setattr(cls, name, property(_overridable(member.__get__), member.fset, member.fdel))
        else:
            setattr(cls, name, _overridable(member))


Tensor.__torch_function__ = classmethod(_keep_subclass)
Tensor.__init_subclass__ = classmethod(_init_subclass)  # type: ignore[method-assign, assignment]

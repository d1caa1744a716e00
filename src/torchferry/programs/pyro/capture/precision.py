"""Gives every floating tensor that a model touches one type, without changing the model."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_CASTS = (Tensor.float, Tensor.double, Tensor.half, Tensor.bfloat16)
_ABOUT_THE_OBJECT = (Tensor.requires_grad.__get__, Tensor.__hash__)  # type: ignore[attr-defined]
_READS = (Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.item, Tensor.__bool__)
_CONSTRUCTORS = (torch.tensor, torch.as_tensor)


class Precision(TorchFunctionMode):
    """For one run. `adopt` sees each tensor after conversion, and `read` before Python does."""

    def __init__(
        self,
        dtype: torch.dtype,
        adopt: Callable[[Tensor, torch.dtype], Tensor],
        read: Callable[[Tensor, Callable[[Tensor], Any]], Any],
        subscript: Callable[[Tensor, Any], Tensor],
    ) -> None:
        super().__init__()
        self._dtype, self._adopt, self._read, self._subscript = dtype, adopt, read, subscript
        self._stand_ins: dict[int, tuple[Tensor, Tensor]] = {}

    def substitute(self, original: Tensor, stand_in: Tensor) -> None:
        """Operators get `stand_in` from now on, however the model reaches `original`."""
        self._stand_ins[id(original)] = original, stand_in

    def _converted(self, item: Any) -> Any:
        if type(item) in (list, tuple):
            return type(item)(map(self._converted, item))
        if isinstance(item, torch.dtype):
            return self._dtype if item.is_floating_point else item
        if not isinstance(item, Tensor):
            return item
        if id(item) in self._stand_ins:
            return self._stand_ins[id(item)][1]
        new = self._adopt(item, self._dtype if item.is_floating_point() else item.dtype)
        if new is not item:
            self.substitute(item, new)
        return new

    def _numbers(self, item: Any) -> Any:
        if type(item) in (list, tuple):
            return list(map(self._numbers, item))
        return self._read(item, Tensor.item) if isinstance(item, Tensor) else item

    def _constructed(self, func: Callable[..., Tensor], source: Any, *args: Any, **kw: Any) -> Any:
        """PyTorch would fix a dynamic size here, and read the memory of tensors in a list."""
        if isinstance(source, torch.SymInt | torch.SymFloat):
            usual = torch.int64 if isinstance(source, torch.SymInt) else self._dtype
            size: Any = source
            return torch.full((), size, dtype=(args[0] if args else kw.get("dtype")) or usual)
        return func(source if isinstance(source, Tensor) else self._numbers(source), *args, **kw)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in _ABOUT_THE_OBJECT:
            return func(*args)
        args = self._converted(args)
        kwargs = {key: self._converted(value) for key, value in (kwargs or {}).items()}
        if func in _CASTS:
            return args[0].to(self._dtype, **kwargs)
        if func in _READS:
            return self._read(args[0], lambda real: func(real, *args[1:], **kwargs))
        if func in _CONSTRUCTORS and args:
            return self._constructed(func, *args, **kwargs)
        if func is Tensor.__getitem__:
            return self._subscript(*args)
        return func(*args, **kwargs)

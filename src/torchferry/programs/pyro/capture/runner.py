"""Where a model runs: on real tensors here, and on traced ones in `recording`."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from torchferry.capture.compat.dispatch import InterceptingAten
from torchferry.programs.pyro.capture.precision import Precision

aten = torch.ops.aten


class Runner:
    """One run. Real tensors do not tell what they derive from, so none counts as plain data."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.precision = Precision(dtype, self._adopt, self._read, self._subscripted)
        self.failures: list[Tensor] = []
        """The codes of factorisations that may fail at some values of the latents."""
        self.masks: list[Tensor] = []
        """Of the sites so far."""

    def active(self) -> contextlib.AbstractContextManager[Any]:
        return InterceptingAten(self._operator)

    def is_data(self, tensor: Tensor) -> bool:
        """Whether no latent, parameter or random number goes into it."""
        return False

    def require(self, holds: Tensor, message: str) -> None:
        """Make the call fail on a condition for which `is_data` is true."""
        raise NotImplementedError

    def mark(self, tensor: Tensor, what: str) -> None:
        """Note a value that is not data."""

    @contextlib.contextmanager
    def at_site(self, name: str) -> Iterator[None]:
        yield

    def attribute(self, name: str, tensor: Tensor) -> None:
        """Note that the site needs the tensor, and so all that it derives from."""

    def _adopt(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        if tensor.dtype == dtype:
            return tensor
        with torch.enable_grad():
            return tensor.to(dtype)

    def _read(self, tensor: Tensor, reader: Callable[[Tensor], Any]) -> Any:
        return reader(tensor)

    def _subscripted(self, tensor: Tensor, index: Any) -> Tensor:
        return tensor[index]

    def _operator(self, func: Any, args: Any, kwargs: Any) -> Any:
        if func is aten._linalg_check_errors.default:
            return self._factorised(args[0], args[1])
        return func(*args, **kwargs)

    def _factorised(self, code: Tensor, function: str) -> None:
        self.failures.append(code)

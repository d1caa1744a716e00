"""A call that is given tensors of torchferry's eager torch returns them.

Nothing here imports torch: a caller who holds a tensor has done so already.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from .tensor import Tensor

if TYPE_CHECKING:
    from .procedures import Wrap


def as_torch(tensor: Tensor) -> Any:
    """It shares the memory."""
    torch = sys.modules["torch"]
    dtype = getattr(torch, tensor.dtype)
    if 0 in tensor.shape:
        return torch.empty(tensor.shape, dtype=dtype, device="cpu")
    return torch.frombuffer(tensor.data, dtype=dtype).view(tensor.shape)


def wrap_like(inputs: Iterable[object]) -> Wrap:
    """What makes an output the kind of tensor that the caller gave."""
    return as_torch if _torch_tensors(inputs) else lambda tensor: tensor


def like_inputs(method: str, outputs: list[Tensor], inputs: Iterable[object]) -> Sequence[Any]:
    """Compiled code has no derivative, so `backward` raises where a gradient would be lost."""
    given = _torch_tensors(inputs)
    if not given:
        return outputs
    results = list(map(as_torch, outputs))
    tracked = [tensor for tensor in given if tensor.requires_grad]
    torch = sys.modules["torch"]
    if results and tracked and torch.is_grad_enabled():
        return list(_without_derivative(torch).apply(method, results, *tracked))
    return results


def _torch_tensors(values: Iterable[object]) -> list[Any]:
    torch: Any = sys.modules.get("torch")
    if "+torchferry" not in getattr(torch, "__version__", ""):
        return []
    return [value for value in values if isinstance(value, torch.Tensor)]


@functools.cache
def _without_derivative(torch: Any) -> Any:
    class Compiled(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, method: str, results: list[Any], *inputs: Any) -> Any:
            context.method = method
            return tuple(result.detach() for result in results)

        @staticmethod
        def backward(context: Any, *gradients: Any) -> Any:
            raise RuntimeError(
                f"the compiled method '{context.method}' has no derivative; "
                "detach its inputs, or call it under torch.no_grad()"
            )

    return Compiled

"""Has PyTorch compute in the types that the library does."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import fx

from torchferry.aten import AtenMethod
from torchferry.capture.private import RewritingArguments
from torchferry.halves import as_array, is_half, widened
from torchferry.ir.value import Array


def precision_of(method: AtenMethod) -> AbstractContextManager[object]:
    return RewritingArguments(widened) if method.widens_halves else nullcontext()


def as_output(result: torch.Tensor, node: fx.Node) -> Array:
    """A copy, rounded if tracing gave the node a half type."""
    traced = node.meta["val"] if is_half(node.meta.get("val")) else result
    return as_array(result.to(traced.dtype)).copy()

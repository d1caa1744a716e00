"""float16 and bfloat16: types for weights, inputs and outputs. Arithmetic is in float32."""

from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray
from torch import fx

from torchferry.aten import operator_calls

HALVES = (torch.float16, torch.bfloat16)
CONVERSIONS = frozenset(("_to_copy", "copy", "full", "full_like", "scalar_tensor"))
"""Operators that round a number to their result's type, and do nothing else."""
_MOVES = frozenset(
    ("cat", "clone", "embedding", "flip", "gather", "index", "index_select", "repeat", "where")
)


def is_half(example: object) -> bool:
    return isinstance(example, torch.Tensor) and example.dtype in HALVES


def operator_name(node: fx.Node) -> str:
    return str(node.target).removeprefix("aten.").partition(".")[0]


def computes_in_half(program: torch.nn.Module) -> bool:
    """If so, rounding after each step would make the result hang on the order of every sum."""
    for node in operator_calls(program):
        if hasattr(node.target, "_schema") and not getattr(node.target, "is_view", False):
            example = node.meta.get("val")
            results = example if isinstance(example, list | tuple) else [example]
            if any(map(is_half, results)) and operator_name(node) not in CONVERSIONS | _MOVES:
                return True
    return False


def widened(arguments: Any) -> Any:
    """With float32 for each half tensor and half type within."""

    def widen(leaf: Any) -> Any:
        if isinstance(leaf, torch.dtype) and leaf in HALVES:
            return torch.float32
        return leaf.float() if is_half(leaf) else leaf

    return fx.node.map_aggregate(arguments, widen)


def as_array(tensor: torch.Tensor) -> NDArray[Any]:
    if tensor.dtype == torch.bfloat16:
        bits = as_array(tensor.detach().view(torch.int16))
        return np.asarray(bits.view(ml_dtypes.bfloat16))
    return tensor.numpy(force=True)


def as_tensor(array: NDArray[Any]) -> torch.Tensor:
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)

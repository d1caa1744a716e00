"""The product's rule for matching eager, on whatever a model or an operator returns."""

from typing import Any

import torch
from torch.utils import _pytree as pytree

from torchferry.api.matching import relative_error
from torchferry.errors import MismatchError
from torchferry.ir.value import Array


def _array(tensor: torch.Tensor) -> Array:
    """NumPy has no bfloat16, and the rule is for real numbers."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def error_of(got: Any, expected: Any) -> float:
    """The largest relative error. Raises MismatchError unless the two match."""
    ours, eagers = pytree.tree_leaves(got), pytree.tree_flatten_with_path(expected)[0]
    if len(ours) != len(eagers):
        raise MismatchError(f"there are {len(ours)} outputs; eager gives {len(eagers)}")
    errors = [0.0]
    for own, (path, eager) in zip(ours, eagers, strict=True):
        name = f"output{pytree.keystr(path)}"
        own, eager = torch.as_tensor(own), torch.as_tensor(eager)
        if own.dtype != eager.dtype:
            raise MismatchError(f"{name} is {own.dtype}; eager gives {eager.dtype}")
        errors.append(relative_error(name, _array(own), _array(eager)))
    return max(errors)

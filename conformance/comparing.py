"""The product's rule for matching eager, on whatever a model or an operator returns."""

import traceback
from typing import Any

import torch
from torch.utils import _pytree as pytree

from conformance.outcomes import Verdict
from torchferry.check.tolerance import relative_error
from torchferry.errors import MismatchError, UnsupportedError
from torchferry.halves import as_array
from torchferry.ir.value import Array

_FRAMES_SHOWN = 4


def _array(tensor: torch.Tensor) -> Array:
    return as_array(torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor)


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


def failure(error: Exception) -> tuple[Verdict, str]:
    if isinstance(error, UnsupportedError):
        return Verdict.refused, str(error)
    if isinstance(error, MismatchError):
        return Verdict.wrong, str(error)
    lines = traceback.format_exception(error, limit=-_FRAMES_SHOWN, chain=False)
    return Verdict.crashed, "".join(lines)

"""Function transforms."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from torch.nn.utils import stateless

from .._missing import fallback
from .._operators.joining import stack
from ._derivatives import grad, grad_and_value, hessian, jacrev, vjp
from ._vmap import vmap

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacrev",
    "stack_module_state",
    "vjp",
    "vmap",
]


def functional_call(
    module: Any,
    parameter_and_buffer_dicts: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    given = parameter_and_buffer_dicts
    parts = given if isinstance(given, Sequence) else [given]
    if not all(isinstance(part, dict) for part in parts):
        raise ValueError("Expected parameter_and_buffer_dicts to be a dict, or a list of dicts")
    counts = Counter(name for part in parts for name in part)
    if repeated := sorted(name for name, count in counts.items() if count > 1):
        raise ValueError(f"{repeated} appeared in multiple dictionaries")
    tensors = {name: tensor for part in parts for name, tensor in part.items()}
    return stateless._functional_call(
        module, tensors, args, kwargs, tie_weights=tie_weights, strict=strict
    )


def _stacked(groups: list[dict[str, Any]]) -> dict[str, Any]:
    stacked = {}
    for name in groups[0]:
        tensors = [group[name] for group in groups]
        if len({each.requires_grad for each in tensors}) > 1:
            raise RuntimeError(f"Expected {name} from each model to have the same .requires_grad")
        stacked[name] = stack(tensors).detach().requires_grad_(tensors[0].requires_grad)
    return stacked


def stack_module_state(models: Sequence[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("stack_module_state: Expected models of one class and training mode.")
    parameters = _stacked([dict(model.named_parameters()) for model in models])
    return parameters, _stacked([dict(model.named_buffers()) for model in models])


__getattr__ = fallback(__name__)

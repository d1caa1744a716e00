"""Of the function transforms there is only `functional_call`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from torch.nn.utils import stateless

from ._missing import fallback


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


__getattr__ = fallback(__name__)

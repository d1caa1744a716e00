"""Results and gradients are as in PyTorch, but activations are kept, not recomputed."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from .._missing import fallback, refusal


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    context_fn: object = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    if context_fn is not None:
        raise NotImplementedError(refusal("torch.utils.checkpoint.checkpoint's context_fn"))
    return function(*args, **kwargs)


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    for function in functions:
        input = function(input)
    return input


__getattr__ = fallback(__name__)

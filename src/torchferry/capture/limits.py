"""Refuses graphs that are too large."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from torchferry.aten import operator_calls
from torchferry.errors import UnsupportedError

MOST_OPERATORS = 100_000


def _refuse_past_limit(count: int) -> None:
    if count > MOST_OPERATORS:
        raise UnsupportedError(
            f"a method may have {MOST_OPERATORS:,} operators at most. Tracing unrolls a Python "
            "loop; use torch.while_loop, or compile one step and call it in a loop"
        )


class CountingOperators(TorchFunctionMode):
    """For a run in eager, which reaches the limit far sooner than tracing would."""

    def __init__(self) -> None:
        super().__init__()
        self._count = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if not torch.compiler.is_compiling() and isinstance(result, torch.Tensor):
            self._count += 1
            _refuse_past_limit(self._count)
        return result


def check_size(program: torch.nn.Module) -> None:
    _refuse_past_limit(sum(1 for _ in operator_calls(program)))

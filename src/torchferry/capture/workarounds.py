"""Calls that export gets wrong, said another way while it traces."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from torchferry.capture.compat import Phase, patched
from torchferry.errors import UnsupportedError

MOST_COMBINED = 2**20
"""Elements in the table of indices that `combinations` adds to the weights."""
_PACKED = (
    "packed sequences are not supported: torch.export cannot trace them. Give the layer one "
    "sequence at a time, without its padding, and make the length a dynamic size"
)


def _masked_select(input: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Export bounds the result by the input's size, though the mask may broadcast it."""
    return torch.masked_select(*torch.broadcast_tensors(input, mask))


def _combinations(input: torch.Tensor, r: int = 2, with_replacement: bool = False) -> torch.Tensor:
    """Export cannot find the result's length, which hangs on the input's alone."""
    if input.dim() == 1 and r > 0 and isinstance(length := input.shape[0], int):
        choose = (
            itertools.combinations_with_replacement if with_replacement else itertools.combinations
        )
        rows = list(itertools.islice(choose(range(length), r), MOST_COMBINED // r + 1))
        if len(rows) * r <= MOST_COMBINED:
            return input[torch.tensor(rows, dtype=torch.int64).view(len(rows), r)]
    return torch.combinations(input, r, with_replacement)


@contextlib.contextmanager
def with_workarounds() -> Iterator[None]:
    with patched(Phase.MODEL_CALL), _RewritingCalls():
        yield


class _RewritingCalls(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if func in (torch.masked_select, torch.Tensor.masked_select) and "out" not in kwargs:
            return _masked_select(*args, **kwargs)
        if name == "_pack_padded_sequence":
            raise UnsupportedError(_PACKED)
        if func is torch.combinations:
            return _combinations(*args, **kwargs)
        if name == "unique_consecutive" and kwargs.get("dim") == -1:
            kwargs = {**kwargs, "dim": args[0].dim() - 1}  # export would add an axis
        return func(*args, **kwargs)

"""Keeps made-up inputs from the kernels of eager that trust their indices, and crash."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

from torchferry.capture.compat import pytree
from torchferry.capture.compat.dispatch import InterceptingOperators

_UNCHECKED = {
    *(f"torchvision.{name}" for name in ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool")),
    "aten._ctc_loss",
    "aten._embedding_bag",
    "aten._embedding_bag_forward_only",
    "aten.linalg_ldl_solve",
    "aten.segment_reduce",
}


def _replaced_by(stand_in: Callable[..., Any]) -> AbstractContextManager[Any]:
    def run(operator: Any, args: Any, kwargs: Any) -> Any:
        is_unchecked = str(operator).rpartition(".")[0] in _UNCHECKED
        return stand_in(operator, *args, **kwargs) if is_unchecked else operator(*args, **kwargs)

    return InterceptingOperators(run)


def _zeros(operator: Any, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = pytree.tree_map_only(torch.Tensor, lambda x: x.to("meta"), (args, kwargs))
    shapes = operator(*args, **kwargs)
    return pytree.tree_map_only(torch.Tensor, lambda x: torch.zeros_like(x, device="cpu"), shapes)


def giving_zeros() -> AbstractContextManager[Any]:
    """For a run in which only sizes matter."""
    return _replaced_by(_zeros)


def skipped_if_empty() -> AbstractContextManager[Any]:
    """For indices that are in range. The maximum of no bags crashes even then."""

    def run(operator: Any, *args: Any, **kwargs: Any) -> Any:
        zeros = _zeros(operator, *args, **kwargs)
        return operator(*args, **kwargs) if pytree.tree_leaves(zeros)[0].numel() else zeros

    return _replaced_by(run)


def stopping(reached: list[Any]) -> AbstractContextManager[Any]:
    """The run ends at the first of them, which is added to `reached`."""

    def stop(operator: Any, *_args: Any, **_kwargs: Any) -> Any:
        reached.append(operator)
        raise RuntimeError(f"{operator} may crash on these inputs")

    return _replaced_by(stop)

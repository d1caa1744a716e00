"""Operators whose arguments are all fixed are run by PyTorch, at build time."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from torchferry.halves import widened
from torchferry.lower.table import LOWERINGS, Refusal

FREE_GROWTH = 4096
"""Elements that folding may add to the weights; a larger result is computed at run time."""


def _tensors(example: object) -> list[torch.Tensor]:
    items = example if isinstance(example, list | tuple) else [example]
    return [item for item in items if isinstance(item, torch.Tensor)]


def can_fold(node: fx.Node, folded: Mapping[fx.Node, Any]) -> bool:
    target: Any = node.target
    if any(argument not in folded for argument in node.all_input_nodes):
        return False
    if torch.Tag.nondeterministic_seeded in target.tags or "empty" in str(target):
        return False
    results = _tensors(node.meta.get("val"))
    if not results or not all(isinstance(result.numel(), int) for result in results):
        return False
    if target.is_view or str(target) not in LOWERINGS:
        return True
    given = sum(part.numel() for n in node.all_input_nodes for part in _tensors(folded[n]))
    return sum(result.numel() for result in results) <= given + FREE_GROWTH


def fold(node: fx.Node, folded: Mapping[fx.Node, Any], widens_halves: bool) -> Any:
    target: Any = node.target
    args, kwargs = fx.node.map_arg((node.args, dict(node.kwargs)), folded.__getitem__)
    if widens_halves:
        args, kwargs = widened((args, kwargs))
    try:
        with torch.no_grad():
            return target(*args, **kwargs)
    except (RuntimeError, IndexError) as error:
        raise Refusal(f"it fails on its constant arguments: {error}") from error

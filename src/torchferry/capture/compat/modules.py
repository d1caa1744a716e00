"""The private attributes of modules."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor, nn


def buffer_table(module: nn.Module) -> dict[str, Tensor | None]:
    """Writing to it passes over the checks and hooks of `setattr`."""
    return module._buffers


def with_children_mapped(module: nn.Module, change: Callable[[Any], Any]) -> nn.Module:
    """A copy that shares all else."""
    own = copy.copy(module)
    own._modules = {name: change(child) for name, child in module._modules.items()}
    return own


def tensor_slots(model: nn.Module) -> Iterator[tuple[Any, str, Tensor | None]]:
    """Each buffer and parameter at any depth, after the table and the key that hold it."""
    for part in model.modules():
        for table in (part._buffers, part._parameters):
            yield from ((table, name, tensor) for name, tensor in table.items())


def has_lazy_layer(model: nn.Module) -> bool:
    return any(hasattr(part, "_initialize_hook") for part in model.modules())


def set_attention(config: Any, implementation: str) -> None:
    """transformers' own setter would pass over a model that it thinks cannot switch."""
    config._attn_implementation = implementation

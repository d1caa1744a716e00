"""The two operators that stand for the cache in a traced graph, and what they mean."""

from typing import Any

import torch
from torch import fx

from torchferry.aten import AtenMethod, fixed_argument

_LIBRARY = torch.library.Library("torchferry", "FRAGMENT")
_LIBRARY.define("positions(Tensor ids, Tensor start, int context) -> Tensor")
_LIBRARY.define(
    "attend(Tensor query, Tensor keys, Tensor values, Tensor positions, int layer, float scale, "
    "int window, int context) -> Tensor"
)
POSITIONS = torch.ops.torchferry.positions.default
"""Those of `ids`, from `start` on. A call whose tokens do not fit the context fails."""
ATTEND = torch.ops.torchferry.attend.default
"""Causal attention over tensors of [token, head, depth], and over what the layer saw before."""


def _traced_positions(ids: torch.Tensor, _start: torch.Tensor, _context: int) -> torch.Tensor:
    return ids.new_empty(ids.shape)


def _traced_attention(query: Any, _keys: Any, values: Any, *_rest: Any) -> Any:
    return query.new_empty((*query.shape[:2], values.shape[2]))


torch.library.register_fake(POSITIONS, _traced_positions, lib=_LIBRARY)
torch.library.register_fake(ATTEND, _traced_attention, lib=_LIBRARY)


class Replay(fx.Interpreter):
    """Runs a traced decoder with PyTorch's own operators, call after call."""

    def __init__(self, method: AtenMethod) -> None:
        assert method.graph.owning_module is not None
        super().__init__(method.graph.owning_module, graph=method.graph)
        self._method = method
        self._caches: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def logits(self, ids: torch.Tensor, start: torch.Tensor) -> torch.Tensor:
        given = {node: tensor for node, (_, tensor) in self._method.stored.items()}
        given |= dict(zip(self._method.inputs.values(), (ids, start), strict=True))
        placeholders = self.graph.find_nodes(op="placeholder")
        arguments = (given[n] if n in given else fixed_argument(n) for n in placeholders)
        result: torch.Tensor = self.run(*arguments, enable_io_processing=False)[-1]
        return result

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is POSITIONS:
            return args[1] + torch.arange(len(args[0]))
        return (self._attend if target is ATTEND else target)(*args, **kwargs)

    def _attend(
        self,
        query: torch.Tensor,
        keys: torch.Tensor,
        values: torch.Tensor,
        positions: torch.Tensor,
        layer: int,
        scale: float,
        window: int,
        _context: int,
    ) -> torch.Tensor:
        if start := int(positions[0]):
            old_keys, old_values = self._caches[layer]
            keys = torch.cat([old_keys[:start], keys])
            values = torch.cat([old_values[:start], values])
        self._caches[layer] = keys, values
        distance = positions[:, None] - torch.arange(len(keys))
        query, keys, values = (x.transpose(0, 1) for x in (query, keys, values))
        result = torch.nn.functional.scaled_dot_product_attention(
            query, keys, values, (distance >= 0) & (distance < window), scale=scale, enable_gqa=True
        )
        return result.transpose(0, 1).contiguous()

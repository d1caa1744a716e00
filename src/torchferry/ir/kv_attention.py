"""The node that lets a language model go on from where its last call ended."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

from torchferry.ir.index import Index, product
from torchferry.ir.nodes import KernelCall, OnExpr, OnView
from torchferry.ir.value import Value, View

STRIP = 64
"""Positions that a cache of keys holds side by side."""
DEPTH_MULTIPLE = 16


@dataclass(frozen=True, kw_only=True)
class CachedAttention(KernelCall):
    """Writes new keys and values into two caches, then attends, as [query, head, value depth].

    The query is [query, head, depth]; the keys and values are [token, shared head, their depth].
    The caches are state that is changed in place, and that no other node reads: the keys as
    [shared head, strip, depth, STRIP], the values as [shared head, position, padded depth].
    """

    query: View
    keys: View
    values: View
    positions: View
    """Of the tokens. They are consecutive, and have been checked to lie within the caches."""
    key_cache: Value
    value_cache: Value
    scale: float
    window: int
    """How many positions a query sees at most, its own included."""
    first_query: Index
    """The token that the first query belongs to."""

    @property
    def flops(self) -> Index:
        """With a full window."""
        return (product(self.query.shape) + self.output.count) * (2 * self.window)

    def rewritten(self, on_expr: OnExpr, on_view: OnView) -> Self:
        return replace(
            self,
            query=on_view(self.query),
            keys=on_view(self.keys),
            values=on_view(self.values),
            positions=on_view(self.positions),
        )

    def reads(self) -> list[Value]:
        return [*super().reads(), self.key_cache, self.value_cache]

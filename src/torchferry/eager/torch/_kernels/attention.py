"""Attention over arrays of [batch, head, position, feature], none of them empty."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._native import call
from .contraction import PRECISIONS, Array


class Attention(NamedTuple):
    """Keys and values may have fewer heads than queries. The mask is added to the scores."""

    query: Array
    key: Array
    value: Array
    mask: Array | None
    is_causal: bool
    scale: float

    def output(self) -> Array:
        query, value = self.query, self.value
        # As PyTorch's: in the query's order, from which joining the heads takes no copy.
        if query.shape[3] == value.shape[3] and min(query.strides) == query.strides[3]:
            out = np.empty_like(query)
        else:
            out = np.empty((*query.shape[:3], value.shape[3]), query.dtype)
        self._call("attend", out)
        return out

    def gradients(self, output: Array) -> list[Array]:
        """Of the query, the key and the value, from the output's."""
        gradients = [np.empty(each.shape, each.dtype) for each in self[:3]]
        self._call("attend_backward", output, *gradients)
        return gradients

    def _call(self, entry: str, out: Array, *gradients: Array) -> None:
        query, key, value, mask = self[:4]
        batches, heads, queries, depth = query.shape
        _, key_heads, keys, value_depth = value.shape
        if mask is not None:
            if mask.shape[-1:] != (keys,) or mask.strides[-1] != mask.itemsize:
                mask = np.broadcast_to(mask, (*mask.shape[:-1], keys)).copy()
            mask = np.broadcast_to(mask, (batches, heads, queries, keys))
        sizes = batches, heads, heads // key_heads, queries, keys, depth, value_depth
        words = [*sizes, self.is_causal]
        for array in query, key, value, mask, out:
            words += [0] * 4 if array is None else [n // array.itemsize for n in array.strides]
        name, geometry = f"{entry}_{PRECISIONS[query.dtype]}", np.array(words, np.int64)
        call(name, query, key, value, mask, out, *gradients, geometry, self.scale)

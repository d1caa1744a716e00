"""Scaled dot-product attention: in one native kernel where it can be, and else by its formula."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .._core import (
    Tensor,
    broadcast_shapes,
    cast,
    dtypes,
    is_tracking,
    operator,
    record_jointly,
    wrap,
    wrap_dim,
)
from .._core.table import NAMESPACES
from .._kernels.attention import Attention
from .selecting import masked_fill
from .softmax import softmax
from .views import expand, reshape

# Fewer queries do not pay for packing the keys and values.
_LEAST_FUSED_QUERIES = 4


def _check(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> None:
    if not query._dtype is key._dtype is value._dtype:
        raise RuntimeError(
            "Expected query, key, and value to have the same dtype, but got query.dtype: "
            f"{query._dtype} key.dtype: {key._dtype} and value.dtype: {value._dtype} instead."
        )
    if min(query._array.ndim, key._array.ndim, value._array.ndim) < 2:
        raise RuntimeError(
            "Expected query, key, and value to all be at least 2 dimensional, but got "
            f"query.dim: {query.ndim} key.dim: {key.ndim} and value.dim: {value.ndim} instead."
        )
    if not query._dtype.is_floating_point:
        raise RuntimeError(f"attention takes floating point tensors, not {query._dtype}")
    if mask is not None and mask._dtype not in (dtypes.bool, dtypes.float32, query._dtype):
        raise RuntimeError(
            "Expected attn_mask dtype to be bool or float or to match query dtype, but got "
            f"attn_mask.dtype: {mask._dtype} and query.dtype: {query._dtype} instead."
        )
    if query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise RuntimeError(
            "Expected key to have query's last size and value's second to last, but got query: "
            f"{list(query.shape)} key: {list(key.shape)} and value: {list(value.shape)} instead."
        )


def _additive(mask: Tensor, dtype: dtypes.dtype) -> Tensor:
    if mask._dtype is not dtypes.bool:
        return cast(mask, dtype)
    number = dtype._numpy.type
    return wrap(np.where(mask._array, number(0), number(-np.inf)))


def _with_heads(tensor: Tensor, heads: int) -> Tensor:
    """Repeats each head for the query heads that share it."""
    *batch, own, positions, features = tensor.shape
    if own == heads:
        return tensor
    repeated = tensor.unsqueeze(-3).expand(*batch, own, heads // own, positions, features)
    return reshape(repeated, *batch, heads, positions, features)


def _weights(
    query: Tensor, key: Tensor, mask: Tensor | None, is_causal: bool, scale: float
) -> Tensor:
    """A query that sees no key gets zeros."""
    scores: Tensor = (query * scale) @ key.mT
    if is_causal:
        scores = scores + _additive(wrap(np.tri(*scores.shape[-2:], dtype=bool)), scores._dtype)
    if mask is not None:
        scores = scores + mask
    is_blind = scores._array.max(-1, keepdims=True, initial=-np.inf) == -np.inf
    if not is_blind.any():
        return softmax(scores, -1)
    blind = wrap(is_blind)
    return masked_fill(softmax(masked_fill(scores, blind, 0), -1), blind, 0)


def _fused(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool, scale: float
) -> Tensor:
    def kernel(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Attention:
        added = None if mask is None else mask._array
        return Attention(query._array, key._array, value._array, added, is_causal, scale)

    def backward(
        grad: Tensor, _needs: object, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None
    ) -> Sequence[Tensor]:
        if not is_tracking(grad, query, key, value):
            return [wrap(each) for each in kernel(query, key, value, mask).gradients(grad._array)]
        heads, key_heads = query.shape[1], key.shape[1]
        key, value = _with_heads(key, heads), _with_heads(value, heads)
        weights = _weights(query, key, mask, is_causal, scale)
        weighted = (grad @ value.mT) * weights
        scores = (weighted - weights * weighted.sum(-1, keepdim=True)) * scale
        shared = scores.mT @ query, weights.mT @ grad
        return [scores @ key, *(each.unflatten(1, (key_heads, -1)).sum(2) for each in shared)]

    inputs = query, key, value
    result = wrap(kernel(*inputs, mask).output())
    record_jointly(result, "ScaledDotProductFlashAttentionForCpu", inputs, backward, *inputs, mask)
    return result


def _as_heads(tensor: Tensor, batch: tuple[int, ...]) -> Tensor:
    """With its batch dimensions broadcast, and made into two."""
    matrix = tensor.shape[-2:]
    if len(batch) == 2 and tensor.shape[:-2] == batch:
        return tensor
    return reshape(expand(tensor, *batch, *matrix), math.prod(batch[:-1]), -1, *matrix)


def _shares_heads(query: Tensor, key: Tensor, value: Tensor) -> bool:
    """Checks grouped queries, and says whether the kernel can take them as they are."""
    heads, *shared = (each.shape[wrap_dim(-3, each.ndim)] for each in (query, key, value))
    if any(own != heads and (not own or heads % own) for own in shared):
        raise RuntimeError("Number of heads in key and value must divide the number in query")
    is_regular = query.ndim == key.ndim == value.ndim == 4 and key.shape[:2] == value.shape[:2]
    return bool(is_regular and query.shape[0] == key.shape[0])


@operator("nn.scaled_dot_product_attention")
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    _check(query, key, value, attn_mask)
    if is_causal and attn_mask is not None and query._array.ndim != 4:
        raise RuntimeError("Explicit attn_mask should not be set when is_causal=True")
    mask = None if attn_mask is None else _additive(attn_mask, query._dtype)
    scale = 1 / math.sqrt(query.shape[-1] or 1) if scale is None else float(scale)
    can_fuse = (
        not dropout_p
        and query.shape[-2] >= _LEAST_FUSED_QUERIES
        and all(each._array.size for each in (query, key, value))
        and not is_tracking(mask)
    )
    is_grouped = enable_gqa and _shares_heads(query, key, value) and can_fuse
    if enable_gqa and not is_grouped:
        key, value = _with_heads(key, query.shape[-3]), _with_heads(value, query.shape[-3])
    batch = query.shape[:-2] if is_grouped else broadcast_shapes(query.shape[:-2], key.shape[:-2])
    scores = (*batch, query.shape[-2], key.shape[-2])
    if mask is not None and (both := broadcast_shapes(scores, mask.shape)) != scores:
        raise RuntimeError(
            f"output with shape {list(scores)} doesn't match the broadcast shape {list(both)}"
        )
    if not can_fuse:
        weights = _weights(query, key, mask, is_causal, scale)
        if dropout_p:
            weights = NAMESPACES["torch"]["dropout"](weights, dropout_p, True)
        return weights @ value
    if is_grouped:
        return _fused(query, key, value, mask, bool(is_causal), scale)
    batch = broadcast_shapes(batch, value.shape[:-2])
    if mask is not None and mask.ndim > 2 and len(batch) > 2:
        mask = _as_heads(mask, (*batch[:-1], mask.shape[-3]))
    query, key, value = (_as_heads(each, batch) for each in (query, key, value))
    result = _fused(query, key, value, mask, bool(is_causal), scale)
    return result if len(batch) == 2 else result.reshape(*batch, *result.shape[2:]).contiguous()

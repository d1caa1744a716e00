"""What `nn.TransformerEncoder` and `nn.MultiheadAttention` call for inference.

Its values are not those of training: padding comes out as zeros, and any entry of a mask that is
not zero hides its key.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch.nn.functional as F

from ._core import Tensor, wrap
from ._missing import MissingAttributeError, refusal
from ._operators.joining import cat

_BY_POSITION = frozenset(("dropout", "gelu", "layer_norm", "linear", "relu"))
_KEY_PADDING = 1
"""The `mask_type` of a mask with a row for each sequence."""


class NestedTensor:
    """Sequences of several lengths, end to end. Only an encoder's layers and hooks meet one."""

    is_nested = True

    def __init__(self, rows: Any, lengths: list[int]) -> None:
        self._rows, self._lengths = rows, lengths
        self.dtype, self.device, self.requires_grad = rows.dtype, rows.device, rows.requires_grad

    def dim(self) -> int:
        return 3

    def unbind(self) -> Any:
        return self._rows.split(self._lengths)

    def detach(self) -> NestedTensor:
        return NestedTensor(self._rows.detach(), self._lengths)

    def to_padded_tensor(self, padding: float, output_size: Sequence[int] | None = None) -> Tensor:
        size = output_size or (len(self._lengths), max(self._lengths), self._rows.shape[1])
        padded: Tensor = self._rows.new_full(size, padding)
        padded[_is_within(self._lengths, size[1])] = self._rows
        return padded

    def __add__(self, other: NestedTensor) -> NestedTensor:
        if not isinstance(other, NestedTensor) or other._lengths != self._lengths:
            return NotImplemented
        return NestedTensor(self._rows + other._rows, self._lengths)

    def __getattr__(self, name: str) -> Any:
        raise MissingAttributeError(refusal(f"{name} of a nested tensor"))

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> NestedTensor:
        if func.__name__ not in _BY_POSITION or not args or not isinstance(args[0], cls):
            raise NotImplementedError(refusal(f"{func.__name__} of a nested tensor"))
        return cls(func(args[0]._rows, *args[1:], **(kwargs or {})), args[0]._lengths)


def _is_within(lengths: Any, longest: int) -> Tensor:
    return wrap(np.arange(longest) < np.reshape(lengths, (-1, 1)))


def _lengths_of(input: Tensor, mask: Tensor) -> list[int]:
    if input.ndim != 3 or mask.shape != input.shape[:2]:
        raise RuntimeError(f"a mask of {list(mask.shape)} does not fit {list(input.shape)}")
    return mask.sum(1).tolist()


def _nested_tensor_from_mask_left_aligned(input: Tensor, mask: Tensor) -> bool:
    return bool(mask.equal(_is_within(_lengths_of(input, mask), mask.shape[1])))


def _nested_tensor_from_mask(input: Tensor, mask: Tensor, mask_check: bool = True) -> NestedTensor:
    if mask_check and not _nested_tensor_from_mask_left_aligned(input, mask):
        raise RuntimeError("Mask must be left-aligned without gaps")
    lengths = _lengths_of(input, mask)
    return NestedTensor(input[_is_within(lengths, mask.shape[1])], lengths)


def _attend(
    packed: Tensor, heads: int, is_hidden: Any, need_weights: bool
) -> tuple[Tensor, Tensor | None]:
    """`packed` has each position's query, key and value. A query that sees no key gets NaN."""
    size = packed.shape[2] // (3 * heads)
    query, key, value = packed.unflatten(2, (3, heads, size)).permute(2, 0, 3, 1, 4)
    weights = None
    if need_weights:
        scores = (query / math.sqrt(size)) @ key.mT
        weights = scores if is_hidden is None else scores.masked_fill(is_hidden, -math.inf)
        weights = weights.softmax(-1)
        result = weights @ value
    elif is_hidden is None:
        result = F.scaled_dot_product_attention(query, key, value)
    else:
        result = F.scaled_dot_product_attention(query, key, value, ~is_hidden)
        result = result.masked_fill(is_hidden.all(-1, keepdim=True), math.nan)
    return result.transpose(1, 2).flatten(2), weights


def _native_multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    embed_dim: int,
    num_head: int,
    qkv_weight: Any,
    qkv_bias: Any,
    proj_weight: Any,
    proj_bias: Any,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Tensor | None]:
    if query is not key or key is not value:
        raise NotImplementedError(refusal("torch._native_multi_head_attention of unlike inputs"))
    if query.is_nested:
        if need_weights or mask is not None:
            raise NotImplementedError(refusal("attention weights or masks of a nested tensor"))
        sequences = F.linear(query._rows, qkv_weight, qkv_bias).split(query._lengths)
        rows: Any = cat([_attend(each[None], num_head, None, False)[0][0] for each in sequences])
        return NestedTensor(F.linear(rows, proj_weight, proj_bias), query._lengths), None
    if mask is not None:
        if mask_type == _KEY_PADDING:
            _lengths_of(query, mask)
        mask = (mask[:, None, None] if mask_type == _KEY_PADDING else mask) != 0
    packed: Any = F.linear(query, qkv_weight, qkv_bias)
    rows, weights = _attend(packed, num_head, mask, need_weights)
    if weights is not None and average_attn_weights:
        weights = weights.mean(1)
    return F.linear(rows, proj_weight, proj_bias), weights


def _transformer_encoder_layer_fwd(
    src: Any,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Any,
    qkv_bias: Any,
    proj_weight: Any,
    proj_bias: Any,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Any,
    norm_bias_1: Any,
    norm_weight_2: Any,
    norm_bias_2: Any,
    ffn_weight_1: Any,
    ffn_bias_1: Any,
    ffn_weight_2: Any,
    ffn_bias_2: Any,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Any:
    def attend(x: Any) -> Any:
        x = NestedTensor(x, src._lengths) if src.is_nested else x
        sizes, weights = (embed_dim, num_heads), (qkv_weight, qkv_bias, proj_weight, proj_bias)
        x, _ = _native_multi_head_attention(
            x, x, x, *sizes, *weights, mask, need_weights=False, mask_type=mask_type
        )
        return x._rows if src.is_nested else x

    def feed_forward(x: Any) -> Any:
        x = F.linear(x, ffn_weight_1, ffn_bias_1)
        return F.linear(F.gelu(x) if use_gelu else F.relu(x), ffn_weight_2, ffn_bias_2)

    x = src._rows if src.is_nested else src
    for block, weight, bias in (
        (attend, norm_weight_1, norm_bias_1),
        (feed_forward, norm_weight_2, norm_bias_2),
    ):
        if norm_first:
            x = x + block(F.layer_norm(x, (embed_dim,), weight, bias, eps))
        else:
            x = F.layer_norm(x + block(x), (embed_dim,), weight, bias, eps)
    return NestedTensor(x, src._lengths) if src.is_nested else x

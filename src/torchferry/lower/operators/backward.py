"""Operators that only a step of training holds."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, Scalar
from torchferry.lower.operators.attention import attention
from torchferry.lower.table import Refusal, decomposes, lowers

_FLASH = "_scaled_dot_product_flash_attention_for_cpu"
FOR_TRAINING: dict[str, Callable[..., Any] | None] = {f"aten.{_FLASH}.default": None}
"""Further departures from PyTorch's decompositions, which need the gradients below."""


@lowers(_FLASH)
def flash_attention(
    b: Builder,
    query: Value,
    keys: Value,
    values: Value,
    dropout: float,
    is_causal: bool,
    mask: Value | None,
    scale: Scalar | None,
) -> list[Value]:
    """What attention has become by the time that autograd records it."""
    if 1 in b.used:
        raise Refusal("its second result is not supported")
    unused = b.results[1]
    result = attention(b, query, keys, values, mask, dropout, is_causal, scale, True)
    return [result, b.full(unused.shape, 0, unused.dtype)]


@decomposes(f"{_FLASH}_backward")
def attention_gradients(
    gradient: Tensor,
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    result: Tensor,
    _logsumexp: Tensor,
    _dropout: float,
    is_causal: bool,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The scores are computed again, so that only one layer's are held at a time."""
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    group = query.shape[1] // keys.shape[1]
    keys, values = (
        x.unsqueeze(2).expand(-1, -1, group, -1, -1).flatten(1, 2) for x in (keys, values)
    )
    scores = query @ keys.mT * scale
    if attn_mask is not None:
        scores = scores + attn_mask
    if is_causal:
        row, column = (torch.arange(size) for size in scores.shape[-2:])
        scores = scores.masked_fill(column > row[:, None], -math.inf)
    weights = torch.where(scores.amax(-1, keepdim=True) == -math.inf, 0, scores.softmax(-1))
    of_scores = weights * (gradient @ values.mT - (gradient * result).sum(-1, keepdim=True)) * scale
    of_keys, of_values = (
        x.unflatten(1, (-1, group)).sum(2) for x in (of_scores.mT @ query, weights.mT @ gradient)
    )
    return of_scores @ keys, of_keys, of_values

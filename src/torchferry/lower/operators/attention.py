"""Scaled dot-product attention."""

import math

from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, Shape, product
from torchferry.ir.nodes import Attention
from torchferry.ir.scalar import Expr, apply, load, position, where
from torchferry.ir.value import Value, View
from torchferry.lower.builder import Builder, Scalar, scalar
from torchferry.lower.operators.random_formulas import apply_dropout
from torchferry.lower.operators.reductions import AxisReducer, softmax
from torchferry.lower.operators.views import broadcast_to, permute, reshape
from torchferry.lower.table import Refusal, lowers


def _additive(b: Builder, mask: Value | None, dtype: DType) -> Value | None:
    if mask is None:
        return None
    if mask.dtype != DType.bool:
        return b.map(mask.shape, lambda at: load(mask, at).to(dtype))
    known = b.known(mask)
    if known is not None and known.all():
        return None
    return b.map(mask.shape, lambda at: where(load(mask, at), scalar(0, dtype), -math.inf))


def _by_definition(
    b: Builder,
    query: Value,
    keys: Value,
    values: Value,
    mask: Value | None,
    scale: Expr,
    causal: bool,
    dropout: float,
) -> Value:
    group = query.shape[1] // keys.shape[1]
    shape = (*query.shape[:3], keys.shape[2])
    products = b.reduce(
        "sum",
        shape,
        query.shape[3:],
        lambda at, d: load(query, (*at[:3], *d)) * load(keys, (at[0], at[1] // group, at[3], *d)),
    )

    def score(at: Shape) -> Expr:
        element = load(products, at) * scale
        element = element if mask is None else element + load(mask, at)
        return where(position(at[3]) <= position(at[2]), element, -math.inf) if causal else element

    scores = b.map(shape, score)
    along = AxisReducer(b, scores, 3)
    largest, weights = along.reduce("max"), softmax(b, scores, 3)
    if dropout:
        weights, _ = apply_dropout(b, weights, dropout)

    def term(at: Shape, key: Shape) -> Expr:
        place = (*at[:3], *key)
        weight = where(apply("eq", along.at(largest, place), -math.inf), 0, load(weights, place))
        return weight * load(values, (at[0], at[1] // group, *key, at[3]))

    return b.reduce("sum", (*query.shape[:3], values.shape[3]), keys.shape[2:3], term)


@lowers("scaled_dot_product_attention", keeps_whole=True)
def attention(
    b: Builder,
    query: Value,
    keys: Value,
    values: Value,
    mask: Value | None,
    dropout: float,
    is_causal: bool,
    scale: Scalar | None,
    is_grouped: bool,
) -> Value:
    if is_grouped and keys.shape[-3] != values.shape[-3]:
        raise Refusal("keys and values must have equally many heads")
    batch, heads = b.shape[:-3], b.shape[-3] if len(b.shape) > 2 else Index.of(1)
    kv_heads = keys.shape[-3] if is_grouped else heads
    queries, key_count, head_size = b.shape[-2], keys.shape[-2], query.shape[-1]

    def four_axes(x: Value, *last: Index) -> Value:
        return reshape(b, broadcast_to(b, x, (*batch, *last)), (product(batch), *last))

    query = four_axes(query, heads, queries, head_size)
    keys = four_axes(keys, kv_heads, key_count, head_size)
    values = four_axes(values, kv_heads, key_count, b.shape[-1])
    mask = _additive(b, mask, b.dtype)
    mask = mask and four_axes(mask, heads, queries, key_count)
    if scale is None:
        scale = 1 / apply("sqrt", scalar(head_size, DType.float64))
    factor = scalar(scale, b.dtype)
    if b.dtype != DType.float32 or factor.loads or dropout:
        result = _by_definition(b, query, keys, values, mask, factor, is_causal, dropout)
        return reshape(b, result, b.shape)
    node = Attention(
        output=b.value(b.dtype, (product(batch), queries, heads, b.shape[-1])),
        query=View.of(query),
        keys=View.of(permute(b, keys, (0, 1, 3, 2))),
        values=View.of(values),
        mask=View.of(mask) if mask else None,
        key_count=key_count,
        scale=factor,
        is_causal=is_causal,
    )
    return reshape(b, permute(b, b.add(node), (0, 2, 1, 3)), b.shape)

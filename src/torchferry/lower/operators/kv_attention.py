"""The operators that stand for a KV cache."""

from torchferry.ir.dtype import DType
from torchferry.ir.index import Index
from torchferry.ir.kv_attention import DEPTH_MULTIPLE, STRIP, CachedAttention
from torchferry.ir.scalar import position
from torchferry.ir.value import Value, View
from torchferry.lower.builder import Builder, fixed
from torchferry.lower.table import Refusal, lowers


@lowers("torchferry::positions")
def positions(b: Builder, ids: Value, start: Value, context: int) -> Value:
    first, count = b.only_element(start), position(ids.count)
    fits = (first >= 0) & (first <= context - count)
    b.check((), fits, f"\2 tokens from position \1 do not fit a context of {context}", first, count)
    return b.map(b.shape, lambda at: first + position(at[0]))


@lowers("torchferry::attend")
def attend(
    b: Builder,
    query: Value,
    keys: Value,
    values: Value,
    places: Value,
    layer: int,
    scale: float,
    window: int,
    context: int,
) -> Value:
    sizes = fixed([*keys.shape[1:], values.shape[2]])
    if sizes is None or any(x.dtype != DType.float32 for x in (query, keys, values)):
        raise Refusal("attention must be in float32, with heads of a fixed size")
    for x in (query, keys, values):
        b.require_equal(x.shape[0], places.count)
    heads, depth, value_depth = sizes
    strips, padded = -(-context // STRIP), -(-value_depth // DEPTH_MULTIPLE) * DEPTH_MULTIPLE
    node = CachedAttention(
        output=b.value(b.dtype, b.shape),
        query=View.of(query),
        keys=View.of(keys),
        values=View.of(values),
        positions=View.of(places, must_be_dense=True),
        key_cache=b.cache(f"cache.{layer}.keys", (heads, strips, depth, STRIP)),
        value_cache=b.cache(f"cache.{layer}.values", (heads, context, padded)),
        scale=scale,
        window=window,
        first_query=Index.of(0),
    )
    return b.add(node)

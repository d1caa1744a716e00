"""Shaders for attention. Keys go by a chunk at a time, so no row of scores is ever stored."""

from collections.abc import Iterator, Sequence

from torchferry.backends.gpu.shader import Declined, Shader, parts, threads_for
from torchferry.backends.metal.shaders.expressions import in_float32
from torchferry.backends.metal.shaders.function import Function
from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, Symbol
from torchferry.ir.kv_attention import STRIP, CachedAttention
from torchferry.ir.nodes import Attention
from torchferry.ir.value import View

MOST_CHUNK = 64
GROUP_QUERIES = 4
"""So many share each key and value that a group reads."""
MOST_VALUE_DEPTH = 1024
"""A query's sums stay in its threads' registers."""


def _blocking(queries: Index, keys: int, value_depth: Index) -> tuple[int, dict[str, int]]:
    """A group's threads, and the sizes that attend.metal.jinja takes."""
    if value_depth.most > MOST_VALUE_DEPTH:
        raise Declined(f"its heads are over {MOST_VALUE_DEPTH} wide")
    threads = threads_for(max(keys, value_depth.most), MOST_CHUNK)
    own_sums = parts(max(value_depth.most, 1), threads).most
    return threads, {"QUERIES": threads_for(queries.most, GROUP_QUERIES), "SUMS": own_sums}


def _declare(function: Function, name: str, view: View, axes: str) -> None:
    function.pointers(**{name: view})
    strides = zip(axes.split(), view.strides, strict=False)
    function.integers(**{f"{name}_{axis}_stride": stride for axis, stride in strides})


def attention_shaders(node: Attention, symbols: Sequence[Symbol]) -> Iterator[Shader]:
    function, value_depth = Function(symbols, node.output), node.output.shape[3]
    batches, heads, queries, depth = node.query.shape
    _declare(function, "query", node.query, "batch head token")
    if node.mask:
        _declare(function, "mask", node.mask, "batch head token")
    function.pointers(keys=node.keys, values=node.values, out=node.output)
    function.integers(heads=heads, shared_heads=node.keys.shape[1], queries=queries, depth=depth)
    function.integers(key_count=node.key_count, value_depth=value_depth)
    scale = function.writer.expr(in_float32(node.scale))
    function.writer.line(f"const float scale = {scale};")
    threads, sizes = _blocking(queries, node.key_count.most, value_depth)
    groups = parts(queries, sizes["QUERIES"]), heads, batches
    terms = node.key_count * (depth + value_depth) * sizes["QUERIES"]
    kind = "attention shader"
    yield function.shader("attention", kind, groups, threads, terms, node=node, **sizes)


def _over_caches(function: Function, node: CachedAttention) -> dict[str, object]:
    """Declares what caches.metal.jinja reads, and returns what it takes."""
    tokens, shared_heads, depth = node.keys.shape
    _, context, padded_depth = node.value_cache.shape
    function.pointers(
        positions=node.positions, key_cache=node.key_cache, value_cache=node.value_cache
    )
    function.integers(tokens=tokens, shared_heads=shared_heads, depth=depth, context=context)
    function.integers(value_depth=node.values.shape[2], padded_depth=padded_depth)
    function.integers(strips=node.key_cache.shape[1])
    return {"STRIP": STRIP, "is_half": node.key_cache.dtype == DType.float16}


def cached_attention_shaders(node: CachedAttention, symbols: Sequence[Symbol]) -> Iterator[Shader]:
    kind, value_depth = "attention shader over a cache", node.values.shape[2]
    tokens, shared_heads, depth = node.keys.shape
    function = Function(symbols, node.key_cache, node.value_cache)
    _declare(function, "keys", node.keys, "token head")
    _declare(function, "values", node.values, "token head")
    threads = threads_for(max(depth.most, value_depth.most), MOST_CHUNK)
    caches = _over_caches(function, node)
    yield function.shader("append", kind, [tokens, shared_heads], threads, depth, **caches)

    function, (queries, heads, _) = Function(symbols, node.output), node.query.shape
    _declare(function, "query", node.query, "token head")
    function.pointers(out=node.output)
    window = min(node.window, node.value_cache.shape[1].most)
    function.integers(heads=heads, queries=queries, first_query=node.first_query, window=window)
    function.floats(scale=node.scale)
    threads, sizes = _blocking(queries, window, value_depth)
    groups = parts(queries, sizes["QUERIES"]), heads
    caches = _over_caches(function, node)
    terms = (depth + value_depth) * window * sizes["QUERIES"]
    yield function.shader("cached_attention", kind, groups, threads, terms, **caches, **sizes)

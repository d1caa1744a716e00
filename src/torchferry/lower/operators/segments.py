"""Reductions over runs of rows whose lengths are data."""

import math

from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, Shape, axes_of, maximum
from torchferry.ir.nodes import Piece, identity
from torchferry.ir.scalar import TRUE, Const, Expr, apply, load, lookup, position, where
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, Scalar, axis_of, scalar, with_item
from torchferry.lower.operators.elementwise import is_nan
from torchferry.lower.operators.indexing import check_indices
from torchferry.lower.operators.searching import ends_of, runs_of
from torchferry.lower.operators.views import filling, flat
from torchferry.lower.table import Refusal, lowers

_BAG_MODES = ("sum", "mean", "max")


def _checked_offsets(b: Builder, offsets: Value, count: Index) -> Value:
    offsets = b.converted(offsets, DType.int64)
    *outer, last = at = axes_of(offsets.shape)
    own, before = load(offsets, at), load(offsets, (*outer, maximum(last - 1, 0)))
    holds = (own >= 0) & (own >= before) & (own <= position(count))
    message = "expected offsets that rise from 0 to at most \2, got \1"
    b.check(offsets.shape, holds, message, own, position(count))
    return offsets


def _offsets_of(b: Builder, lengths: Value, count: Index, must_cover: bool) -> Value:
    ends, at = ends_of(b, lengths, count), axes_of(lengths.shape)
    shape = (*lengths.shape[:-1], lengths.shape[-1] + 1)
    moved = Piece(lengths.shape, (*at[:-1], at[-1] + 1), load(ends, at))
    offsets = b.assemble([filling(shape, position(0)), moved], DType.int64, shape)
    total = load(offsets, (*at[:-1], lengths.shape[-1]))
    holds = apply("eq" if must_cover else "le", total, position(count))
    b.check(shape[:-1], holds, "expected lengths that add up to \2, got \1", total, position(count))
    return offsets


@lowers("segment_reduce")
def segment_reduce(
    b: Builder,
    x: Value,
    reduction: str,
    lengths: Value | None,
    _indices: None,
    offsets: Value | None,
    dim: int,
    is_unsafe: bool,
    initial: Scalar | None,
) -> Value:
    axis = axis_of(x, dim)
    if offsets is not None:
        bounds = _checked_offsets(b, offsets, x.shape[axis])
    else:
        assert lengths is not None
        bounds = _offsets_of(b, lengths, x.shape[axis], must_cover=not is_unsafe)
    if bounds.rank != axis + 1:
        raise Refusal("the axis must be the last one of the lengths or offsets")
    b.require_shape(bounds.shape[:-1], x.shape[:axis])
    kind = "sum" if reduction == "mean" else reduction.removeprefix("a")
    start = identity(kind, x.dtype) if initial is None else scalar(initial, x.dtype)
    # The runs before the first offset and after the last get totals too, which nothing reads.
    shape, at = with_item(x.shape, axis, bounds.shape[-1] + 1), axes_of(x.shape)
    run = lookup(load(runs_of(b, bounds, x.shape[axis]), at[: axis + 1]), shape[axis])
    write = Piece(x.shape, with_item(at, axis, run), load(x, at), True, True, kind)
    totals = b.assemble([filling(shape, start), write], x.dtype, shape)

    def element(at: Shape) -> Expr:
        after = with_item(at, axis, at[axis] + 1)
        total = load(totals, after)
        if reduction != "mean":
            return total
        length = load(bounds, after[: axis + 1]) - load(bounds, at[: axis + 1])
        return where(length > 0, total / length.to(x.dtype), math.nan if initial is None else total)

    return b.map(with_item(x.shape, axis, bounds.shape[-1] - 1), element)


class _Bags:
    """Which bag each index belongs to. Padding goes to one spare bag at the end."""

    def __init__(self, b: Builder, indices: Value, offsets: Value, padding: int) -> None:
        self.b, self.shape, self.count = b, indices.shape, b.shape[0]
        (self.item,) = at = axes_of(indices.shape)
        starts = b.map([self.count], lambda at: load(offsets, at))
        bag = load(runs_of(b, starts, indices.count), at) - 1
        index = load(indices, at).to(DType.int64)
        is_used = (bag >= 0) & (TRUE if padding < 0 else apply("ne", index, padding))
        self.bag = lookup(where(is_used, bag, position(self.count)), self.count + 1)

    def combined(self, kind: str, term: Expr, *width: Index) -> Value:
        extents, shape = (*self.shape, *width), (self.count + 1, *width)
        write = Piece(extents, (self.bag, *axes_of(width, 1)), term, True, True, kind)
        start = filling(shape, identity(kind, term.dtype))
        return self.b.assemble([start, write], term.dtype, shape)


@lowers("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    b: Builder,
    table: Value,
    indices: Value,
    offsets: Value,
    _scales_gradient: bool,
    mode: int,
    _sparse_gradient: bool,
    weights: Value | None,
    has_end: bool,
    padding: int,
) -> list[Value]:
    if b.used - {0}:
        raise Refusal("only its first result is supported; the others serve gradients")
    (rows, width), reduction, indices = table.shape, _BAG_MODES[mode], flat(b, indices)
    check_indices(b, indices, rows)
    offsets = _checked_offsets(b, offsets, indices.count)
    (place,) = axes_of(offsets.shape)
    offset = load(offsets, [place])
    holds = (position(place) > 0) | (offset < 1)
    b.check(offsets.shape, holds, "expected a first offset of 0, got \1", offset)
    bags = _Bags(b, indices, offsets, padding)
    item, column = axes_of((indices.count, width))
    term = load(b.embedding(table), (lookup(load(indices, [item]), rows), column))
    if weights is not None:
        b.require_equal(weights.count, indices.count)
        term *= load(flat(b, weights), [item])
    if reduction == "max":  # PyTorch passes over a NaN, unless it is the bag's first
        first = load(bags.combined("min", position(item)), [bags.bag])
        term = where(is_nan(term) & (position(item) > first), -math.inf, term)
    elif has_end and padding < 0 and table.dtype == DType.float32:
        # Only here does PyTorch leave out what lies past the last offset.
        term = where(position(item) < load(offsets, [offsets.count - 1]), term, 0)
    totals = bags.combined("max" if reduction == "max" else "sum", term, width)
    sizes = bags.combined("sum", Const(1, DType.int64))

    def element(at: Shape) -> Expr:
        total, size = load(totals, at), load(sizes, at[:1])
        if reduction == "sum":
            return total
        return where(size > 0, total / size.to(b.dtype) if reduction == "mean" else total, 0)

    return [b.map(b.shape, element), *b.results[1:]]

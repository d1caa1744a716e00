"""Writing at positions that are data. Where two meet, they are combined in order."""

from dataclasses import replace

from torchferry.ir.dtype import FLOATS, DType
from torchferry.ir.index import Shape, axes_of
from torchferry.ir.nodes import Piece, identity
from torchferry.ir.scalar import TRUE, Expr, apply, load, lookup, position, where
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, Scalar, axis_of, scalar, with_item
from torchferry.lower.operators.indexing import along_axis, check_indices, wrapped
from torchferry.lower.operators.reductions import AxisReducer, running
from torchferry.lower.operators.views import (
    at_least_1d,
    broadcast_to,
    filling,
    flat,
    never_empty,
    reshape,
    whole,
)
from torchferry.lower.table import Refusal, lowers

_KINDS = {"add": "sum", "mean": "sum", "multiply": "prod", "amax": "max", "amin": "min"}


def _written(
    b: Builder,
    x: Value,
    extents: Shape,
    place: Shape,
    body: Expr,
    reduction: str | None,
    includes_self: bool = True,
) -> Value:
    """`x` with `body` written at `place`, in the shape of the operator's result."""
    write = Piece(extents, place, body, may_repeat=True)
    pieces = [whole(x), write]
    if reduction is not None:
        kind = _KINDS.get(reduction, reduction)
        clear = [] if includes_self else [replace(write, body=identity(kind, x.dtype))]
        pieces[1:] = [*clear, replace(write, accumulates=True, kind=kind)]
    totals = b.assemble(pieces, x.dtype, x.shape)
    if reduction != "mean":
        return reshape(b, totals, b.shape)
    tally = replace(write, body=position(1), accumulates=True)
    counts = b.assemble([filling(x.shape, position(includes_self)), tally], DType.int64, x.shape)

    def mean(at: Shape) -> Expr:
        total, count = load(totals, at), apply("max", load(counts, at), 1)
        if x.dtype in FLOATS:
            return total / count.to(x.dtype)
        return apply("floor_div", total.to(DType.int64), count).to(x.dtype)

    return reshape(b, b.map(x.shape, mean), b.shape)


@lowers(
    "scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce", "scatter_reduce.two"
)
def scatter(
    b: Builder,
    x: Value,
    dim: int,
    indices: Value,
    source: Value | Scalar,
    reduction: str | None = None,
    includes_self: bool = True,
) -> Value:
    if indices.count == 0:
        return x
    x, indices = at_least_1d(b, x), at_least_1d(b, indices)
    if isinstance(source, Value):
        source = at_least_1d(b, source)
        for needed, given in zip(indices.shape, source.shape, strict=True):
            b.require_at_most(needed, given)
        body = load(source, axes_of(indices.shape))
    else:
        body = scalar(source, x.dtype)
    place = along_axis(b, x, dim, indices)
    return _written(b, x, indices.shape, place, body, reduction, includes_self)


@lowers("scatter_add")
def scatter_add(b: Builder, x: Value, dim: int, indices: Value, source: Value) -> Value:
    return scatter(b, x, dim, indices, source, "sum")


def _slices(b: Builder, x: Value, dim: int, indices: Value, wraps: bool) -> tuple[Shape, Shape]:
    """The shape of the slices of `x` that `indices` pick, and each element's position in `x`."""
    axis, indices = axis_of(x, dim), flat(b, indices)
    extent, shape = x.shape[axis], with_item(x.shape, axis, indices.count)
    check_indices(b, indices, extent, wraps)
    at = axes_of(shape)
    index = load(indices, [at[axis]])
    return shape, with_item(at, axis, wrapped(index, extent) if wraps else lookup(index, extent))


@lowers("index_reduce")
@lowers("index_copy", keeps_whole=True)
def write_slices(
    b: Builder,
    x: Value,
    dim: int,
    indices: Value,
    source: Value,
    reduction: str | None = None,
    includes_self: bool = True,
) -> Value:
    x, source = at_least_1d(b, x), at_least_1d(b, source)
    shape, place = _slices(b, x, dim, indices, wraps=False)
    if source.rank != x.rank:
        raise Refusal("the source must have as many dimensions as the destination")
    b.require_shape(shape, source.shape)
    return _written(b, x, shape, place, load(source, axes_of(shape)), reduction, includes_self)


@lowers("index_add", keeps_whole=True)
def index_add(b: Builder, x: Value, dim: int, indices: Value, source: Value, by: Scalar) -> Value:
    scaled = b.map(source.shape, lambda at: load(source, at) * scalar(by, source.dtype))
    return write_slices(b, x, dim, indices, scaled, "sum")


@lowers("index_fill.int_Scalar", "index_fill.int_Tensor", keeps_whole=True)
def index_fill(b: Builder, x: Value, dim: int, indices: Value, fill: Value | Scalar) -> Value:
    x = at_least_1d(b, x)
    body = scalar(b.only_element(fill) if isinstance(fill, Value) else fill, x.dtype)
    return _written(b, x, *_slices(b, x, dim, indices, wraps=True), body, None)


@lowers("put")
def put(b: Builder, x: Value, indices: Value, source: Value, accumulates: bool) -> Value:
    x = flat(b, x)
    shape, place = _slices(b, x, 0, indices, wraps=True)
    b.require_equal(source.count, indices.count)
    body = load(flat(b, source), axes_of(shape))
    return _written(b, x, shape, place, body, "sum" if accumulates else None)


@lowers("masked_scatter")
def masked_scatter(b: Builder, x: Value, mask: Value, source: Value) -> Value:
    x, mask = (flat(b, broadcast_to(b, one, b.shape)) for one in (x, mask))
    taken = running(b, "sum", b.converted(mask, DType.int64), 0)
    so_far, given = load(taken, axes_of(x.shape)), position(source.count)
    message = "expected a mask that picks no more than the source's \1 elements"
    b.check(x.shape, so_far <= given, message, given)
    source = never_empty(b, flat(b, source), 0)

    def element(at: Shape) -> Expr:
        new = load(source, [lookup(load(taken, at) - 1, source.count)])
        return where(load(mask, at), new, load(x, at))

    return reshape(b, b.map(x.shape, element), b.shape)


@lowers("embedding_renorm")
def embedding_renorm(b: Builder, table: Value, indices: Value, most: float, order: float) -> Value:
    unused = b.full(table.shape[:1], False, DType.bool)
    marks = Piece(*_slices(b, unused, 0, indices, wraps=True), TRUE, may_repeat=True)
    is_used = b.assemble([whole(unused), marks], DType.bool, unused.shape)
    norms = AxisReducer(b, table, 1).norm(order, table.dtype)

    def element(at: Shape) -> Expr:
        norm = b.broadcast(norms, at, table.shape).to(DType.float64)
        scale = where(load(is_used, at[:1]) & (norm > most), most / (norm + 1e-7), 1)
        return load(table, at) * scale.to(table.dtype)

    return b.map(table.shape, element)

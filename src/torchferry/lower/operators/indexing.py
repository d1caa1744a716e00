"""Reading and writing at positions that are data. Every index is checked before it is used."""

from collections.abc import Sequence

from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, Shape, as_shape, axes_of, unflatten
from torchferry.ir.nodes import Piece
from torchferry.ir.scalar import Expr, load, lookup, position, where
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, axis_of, element_of, with_item
from torchferry.lower.operators.reductions import running
from torchferry.lower.operators.views import (
    at_least_1d,
    broadcast_shapes,
    broadcast_to,
    filling,
    flat,
    reshape,
    whole,
)
from torchferry.lower.splitting import split
from torchferry.lower.table import Refusal, lowers


def check_indices(b: Builder, indices: Value, extent: Index, wraps: bool = False) -> None:
    index = element_of(indices).to(DType.int64)
    holds = (index >= position(-extent if wraps else 0)) & (index < position(extent))
    span = "from -\2 to below \2" if wraps else "from 0 to \2"
    limit = position(extent if wraps else extent - 1)
    b.check(indices.shape, holds, f"expected an index {span}, got \1", index, limit)


def wrapped(index: Expr, extent: Index) -> Index:
    """A negative index counts from the end."""
    index = index.to(DType.int64)
    return lookup(where(index < 0, index + position(extent), index), extent)


@lowers("embedding")
def embedding(b: Builder, table: Value, indices: Value, *_training_only: object) -> Value:
    rows = table.shape[0]
    check_indices(b, indices, rows)

    def rows_of(part: Value, first: int) -> Value:
        part = b.embedding(part)

        def element(at: Shape) -> Expr:
            row = load(indices, at[:-1])
            return load(part, (lookup(row - first if first else row, part.shape[0]), at[-1]))

        return b.map(b.shape, element)

    def from_row(first: int, later: Value, earlier: Value) -> Value:
        def element(at: Shape) -> Expr:
            return where(load(indices, at[:-1]) < first, load(earlier, at), load(later, at))

        return b.map(b.shape, element)

    parts = split(b, table, axis=0) or {0: table}
    result = rows_of(parts.pop(0), 0)
    for first, part in parts.items():
        result = from_row(first, rows_of(part, first), result)
    return result


@lowers("index_select")
def index_select(b: Builder, x: Value, dim: int, indices: Value) -> Value:
    x, indices = at_least_1d(b, x), at_least_1d(b, indices)
    axis = axis_of(x, dim)
    check_indices(b, indices, x.shape[axis])

    def element(at: Shape) -> Expr:
        return load(x, with_item(at, axis, lookup(load(indices, [at[axis]]), x.shape[axis])))

    return reshape(b, b.map(with_item(x.shape, axis, indices.shape[0]), element), b.shape)


def along_axis(b: Builder, x: Value, dim: int, indices: Value) -> Shape:
    """The position in `x` that gather and scatter pair with each position in `indices`."""
    axis, at = axis_of(x, dim), axes_of(indices.shape)
    check_indices(b, indices, x.shape[axis])
    for other in set(range(x.rank)) - {axis}:
        b.require_at_most(indices.shape[other], x.shape[other])
    return with_item(at, axis, lookup(load(indices, at), x.shape[axis]))


@lowers("gather")
def gather(b: Builder, x: Value, dim: int, indices: Value, _sparse_gradient: bool = False) -> Value:
    shape = indices.shape
    if indices.count == 0:
        return b.full(shape, 0, x.dtype)
    x, indices = at_least_1d(b, x), at_least_1d(b, indices)
    source = along_axis(b, x, dim, indices)
    return reshape(b, b.map(indices.shape, lambda _: load(x, source)), shape)


@lowers("take", keeps_whole=True)
def take(b: Builder, x: Value, indices: Value) -> Value:
    x = flat(b, x)
    check_indices(b, indices, x.count, wraps=True)
    return b.map(indices.shape, lambda at: load(x, [wrapped(load(indices, at), x.count)]))


def _true_offsets(b: Builder, mask: Value, room: Index) -> Value:
    """The flat positions of the first `room` elements that are not zero, then -1s."""
    flags = b.converted(b.converted(flat(b, mask), DType.bool), DType.int64)
    (counter,) = at = axes_of(flags.shape)
    # All the others go to one spare place at the end.
    place = where(load(flags, at) > 0, load(running(b, "sum", flags, 0), at) - 1, position(room))
    piece = Piece(flags.shape, (lookup(place, room + 1),), position(counter), may_repeat=True)
    return b.assemble([filling((room + 1,), position(-1)), piece], DType.int64, [room + 1])


def _coordinate(mask: Value, offset: Expr, axis: int) -> Expr:
    return position(unflatten(lookup(offset, mask.count), mask.shape)[axis])


def true_positions(b: Builder, mask: Value) -> list[Value]:
    """For each axis, the positions along it of the elements that are not zero."""
    total = b.reduce(
        "sum", (), mask.shape, lambda _, at: load(mask, at).to(DType.bool).to(DType.int64)
    )
    found = b.size_from_data(load(total, ()), 0, mask.count.most)
    offsets = _true_offsets(b, mask, found)

    def along(axis: int) -> Value:
        return b.map([found], lambda at: _coordinate(mask, load(offsets, at), axis))

    return list(map(along, range(mask.rank)))


def _side_by_side(b: Builder, rows: Index, columns: Sequence[Expr]) -> Value:
    (row,) = axes_of([rows])
    pieces = (Piece((rows,), (row, Index.of(axis)), body) for axis, body in enumerate(columns))
    return b.assemble(pieces, DType.int64, (rows, len(columns)))


@lowers("nonzero", sets_sizes=True)
def nonzero(b: Builder, x: Value) -> Value:
    columns = true_positions(b, at_least_1d(b, x))
    at = axes_of(columns[0].shape)
    return _side_by_side(b, columns[0].count, [load(one, at) for one in columns[: x.rank]])


@lowers("nonzero_static")
def nonzero_static(b: Builder, x: Value, _size: object, fill: int) -> Value:
    rows = b.shape[0]
    offset = load(_true_offsets(b, x, rows), axes_of([rows]))
    columns = [where(offset < 0, fill, _coordinate(x, offset, axis)) for axis in range(x.rank)]
    return _side_by_side(b, rows, columns)


def _without_masks(b: Builder, x: Value, subscripts: Sequence[Value | None]) -> list[Value | None]:
    plain: list[Value | None] = []
    for subscript in subscripts:
        if subscript is None or subscript.dtype not in (DType.bool, DType.uint8):
            plain.append(subscript)
            continue
        if not subscript.rank:
            raise Refusal("a mask with no dimensions is not supported")
        b.require_shape(subscript.shape, x.shape[len(plain) :][: subscript.rank])
        plain += true_positions(b, subscript)
    return plain


def _subscripted(b: Builder, x: Value, subscripts: Sequence[Value | None]) -> tuple[Shape, Shape]:
    """For x[subscripts]: its shape, and the position in `x` of each of its elements."""
    tensors = {
        axis: indices for axis, indices in enumerate(_without_masks(b, x, subscripts)) if indices
    }
    joint = broadcast_shapes(*(indices.shape for indices in tensors.values()))
    rank = len(joint)
    # Neighbouring index tensors leave their axes in place; separated ones move them to the front.
    start = min(tensors) if max(tensors) - min(tensors) < len(tensors) else 0
    kept = [extent for axis, extent in enumerate(x.shape) if axis not in tensors]
    shape = (*kept[:start], *joint, *kept[start:])
    at = axes_of(shape)
    sliced = iter(at[:start] + at[start + rank :])

    def looked_up(indices: Value, extent: Index) -> Index:
        check_indices(b, indices, extent, wraps=True)
        return wrapped(b.broadcast(indices, at[start : start + rank], joint), extent)

    return shape, tuple(
        looked_up(tensors[axis], extent) if axis in tensors else next(sliced)
        for axis, extent in enumerate(x.shape)
    )


@lowers("index.Tensor", "_unsafe_index.Tensor", sets_sizes=True)
def index(b: Builder, x: Value, subscripts: Sequence[Value | None]) -> Value:
    shape, source = _subscripted(b, x, subscripts)
    return b.map(shape, lambda _: load(x, source))


@lowers("masked_select", sets_sizes=True)
def masked_select(b: Builder, x: Value, mask: Value) -> Value:
    shape = broadcast_shapes(x.shape, mask.shape) or as_shape([1])
    return index(b, broadcast_to(b, x, shape), [broadcast_to(b, mask, shape)])


@lowers("index_put", "_unsafe_index_put")
def index_put(
    b: Builder, x: Value, subscripts: Sequence[Value | None], values: Value, accumulates: bool
) -> Value:
    mask = subscripts[0]
    if len(subscripts) == 1 and mask and mask.dtype == DType.bool and values.count == 1:
        b.require_shape(mask.shape, x.shape[: mask.rank])

        def element(at: Shape) -> Expr:
            new = element_of(values).to(x.dtype)
            old = load(x, at)
            return where(load(mask, at[: mask.rank]), old + new if accumulates else new, old)

        return b.map(x.shape, element)
    shape, place = _subscripted(b, x, subscripts)
    values = reshape(b, values, values.shape[max(values.rank - len(shape), 0) :])
    body = b.broadcast(values, axes_of(shape), shape).to(x.dtype)
    return b.assemble([whole(x), Piece(shape, place, body, True, accumulates)])

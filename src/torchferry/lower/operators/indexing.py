"""Reading and writing at positions that are data. Every index is checked before it is used."""

from collections.abc import Sequence

from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, Shape, as_shape, axes_of, unflatten
from torchferry.ir.nodes import Assemble, Piece, Scan
from torchferry.ir.scalar import Expr, load, lookup, position, where
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, Scalar, axis_of, scalar, with_item
from torchferry.lower.operators.views import at_least_1d, broadcast_to, reshape, whole
from torchferry.lower.table import Refusal, lowers


def _check(b: Builder, indices: Value, extent: Index, wraps: bool = False) -> None:
    index = load(indices, axes_of(indices.shape)).to(DType.int64)
    holds = (index >= position(-extent if wraps else 0)) & (index < position(extent))
    span = "from -\2 to below \2" if wraps else "from 0 to \2"
    limit = position(extent if wraps else extent - 1)
    b.check(indices.shape, holds, f"expected an index {span}, got \1", index, limit)


@lowers("embedding")
def embedding(b: Builder, table: Value, indices: Value, *_training_only: object) -> Value:
    rows = table.shape[0]
    _check(b, indices, rows)
    return b.map(b.shape, lambda at: load(table, (lookup(load(indices, at[:-1]), rows), at[-1])))


@lowers("index_select")
def index_select(b: Builder, x: Value, dim: int, indices: Value) -> Value:
    x, indices = at_least_1d(b, x), at_least_1d(b, indices)
    axis = axis_of(x, dim)
    _check(b, indices, x.shape[axis])

    def element(at: Shape) -> Expr:
        return load(x, with_item(at, axis, lookup(load(indices, [at[axis]]), x.shape[axis])))

    return reshape(b, b.map(with_item(x.shape, axis, indices.shape[0]), element), b.shape)


def _along_axis(b: Builder, x: Value, dim: int, indices: Value) -> Shape:
    """The position in `x` that gather and scatter pair with each position in `indices`."""
    axis, at = axis_of(x, dim), axes_of(indices.shape)
    _check(b, indices, x.shape[axis])
    for other in set(range(x.rank)) - {axis}:
        b.require_at_most(indices.shape[other], x.shape[other])
    return with_item(at, axis, lookup(load(indices, at), x.shape[axis]))


@lowers("gather")
def gather(b: Builder, x: Value, dim: int, indices: Value, _sparse_gradient: bool) -> Value:
    if indices.count == 0:
        return b.full(b.shape, 0, b.dtype)
    x, indices = at_least_1d(b, x), at_least_1d(b, indices)
    source = _along_axis(b, x, dim, indices)
    return reshape(b, b.map(indices.shape, lambda _: load(x, source)), b.shape)


@lowers("scatter.src", "scatter.value")
def scatter(
    b: Builder, x: Value, dim: int, indices: Value, source: Value | Scalar, adds: bool = False
) -> Value:
    if indices.count == 0:
        return x
    if not x.rank or not indices.rank or (isinstance(source, Value) and not source.rank):
        raise Refusal("tensors with no dimensions are not supported here")
    if isinstance(source, Value):
        for needed, given in zip(indices.shape, source.shape, strict=True):
            b.require_at_most(needed, given)
        body = load(source, axes_of(indices.shape))
    else:
        body = scalar(source, x.dtype)
    place = _along_axis(b, x, dim, indices)
    return b.assemble([whole(x), Piece(indices.shape, place, body, True, adds)])


@lowers("scatter_add")
def scatter_add(b: Builder, x: Value, dim: int, indices: Value, source: Value) -> Value:
    return scatter(b, x, dim, indices, source, adds=True)


def _joint_shape(values: Sequence[Value]) -> Shape:
    rank = max(value.rank for value in values)
    aligned = [as_shape([1] * (rank - value.rank)) + value.shape for value in values]
    return tuple(
        next((n for n in extents if n != 1), extents[0]) for extents in zip(*aligned, strict=True)
    )


def _true_positions(b: Builder, mask: Value) -> list[Value]:
    """For each axis, the positions along it of the elements that are not zero."""
    flat = reshape(b, mask, [mask.count])
    (counter,) = at = axes_of(flat.shape)

    def counts(place: Shape) -> Expr:
        return load(flat, place).to(DType.bool).to(DType.int64)

    total = b.reduce("sum", (), flat.shape, lambda _, place: counts(place))
    found = b.size_from_data(load(total, ()), 0, mask.count.most)
    so_far = b.add(
        Scan(output=b.value(DType.int64, flat.shape), body=counts(at), kind="sum", axis=0)
    )
    # The elements that are zero all go to one spare place at the end.
    place = where(load(flat, at).to(DType.bool), load(so_far, at) - 1, position(found))
    piece = Piece(flat.shape, (lookup(place, found + 1),), position(counter), may_repeat=True)
    offsets = b.add(Assemble(output=b.value(DType.int64, [found + 1]), pieces=(piece,)))

    def along(axis: int) -> Value:
        return b.map(
            [found],
            lambda at: position(unflatten(lookup(load(offsets, at), mask.count), mask.shape)[axis]),
        )

    return list(map(along, range(mask.rank)))


@lowers("nonzero", sets_sizes=True)
def nonzero(b: Builder, x: Value) -> Value:
    columns = _true_positions(b, at_least_1d(b, x))
    rows = columns[0].shape
    (row,) = axes_of(rows)
    pieces = (
        Piece(rows, (row, Index.of(axis)), load(column, [row]))
        for axis, column in enumerate(columns[: x.rank])
    )
    return b.add(Assemble(output=b.value(DType.int64, (*rows, x.rank)), pieces=tuple(pieces)))


def _without_masks(b: Builder, x: Value, subscripts: Sequence[Value | None]) -> list[Value | None]:
    plain: list[Value | None] = []
    for subscript in subscripts:
        if subscript is None or subscript.dtype not in (DType.bool, DType.uint8):
            plain.append(subscript)
            continue
        if not subscript.rank:
            raise Refusal("a mask with no dimensions is not supported")
        for own, extent in zip(subscript.shape, x.shape[len(plain) :], strict=False):
            b.require_equal(own, extent)
        plain += _true_positions(b, subscript)
    return plain


def _subscripted(b: Builder, x: Value, subscripts: Sequence[Value | None]) -> tuple[Shape, Shape]:
    """For x[subscripts]: its shape, and the position in `x` of each of its elements."""
    tensors = {
        axis: indices for axis, indices in enumerate(_without_masks(b, x, subscripts)) if indices
    }
    joint = _joint_shape(list(tensors.values()))
    rank = len(joint)
    # Neighbouring index tensors leave their axes in place; separated ones move them to the front.
    start = min(tensors) if max(tensors) - min(tensors) < len(tensors) else 0
    kept = [extent for axis, extent in enumerate(x.shape) if axis not in tensors]
    shape = (*kept[:start], *joint, *kept[start:])
    at = axes_of(shape)
    sliced = iter(at[:start] + at[start + rank :])

    def looked_up(indices: Value, extent: Index) -> Index:
        _check(b, indices, extent, wraps=True)
        index = b.broadcast(indices, at[start : start + rank], joint).to(DType.int64)
        return lookup(where(index < 0, index + position(extent), index), extent)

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
    shape = _joint_shape([x, mask]) or as_shape([1])
    return index(b, broadcast_to(b, x, shape), [broadcast_to(b, mask, shape)])


@lowers("index_put")
def index_put(
    b: Builder, x: Value, subscripts: Sequence[Value | None], values: Value, accumulates: bool
) -> Value:
    mask = subscripts[0]
    if len(subscripts) == 1 and mask and mask.dtype == DType.bool and values.count == 1:

        def element(at: Shape) -> Expr:
            new = load(values, axes_of(values.shape)).to(x.dtype)
            old = load(x, at)
            return where(load(mask, at[: mask.rank]), old + new if accumulates else new, old)

        return b.map(x.shape, element)
    shape, place = _subscripted(b, x, subscripts)
    values = reshape(b, values, values.shape[max(values.rank - len(shape), 0) :])
    body = b.broadcast(values, axes_of(shape), shape).to(x.dtype)
    return b.assemble([whole(x), Piece(shape, place, body, True, accumulates)])

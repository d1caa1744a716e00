"""Operators that look elements up among sorted ones, or group equal ones."""

from torchferry.ir.dtype import FLOATS, DType
from torchferry.ir.index import Index, Shape, Size, axes_of, maximum, product
from torchferry.ir.nodes import Piece
from torchferry.ir.scalar import Expr, apply, load, lookup, position, where
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, Scalar, element_of, scalar
from torchferry.lower.operators.elementwise import common_type, is_nan
from torchferry.lower.operators.indexing import gather, true_positions
from torchferry.lower.operators.reductions import running
from torchferry.lower.operators.sorting import COMPARISON_COST, Rows, widened
from torchferry.lower.operators.views import at_least_1d, flat, never_empty, permute, reshape
from torchferry.lower.routines import SORTING
from torchferry.lower.table import Refusal, lowers

FEW_CANDIDATES = 32
"""Up to here, comparing with each is quicker than searching."""


def places_among(b: Builder, ordered: Value, elements: Value, goes_after: bool) -> Value:
    """Where each element would go in its row of `ordered`, or in the only row. One type."""
    length = ordered.shape[-1]
    if ordered.rank == 1:
        rows, count = elements.count, Index.of(1)
    else:
        b.require_shape(ordered.shape[:-1], elements.shape[:-1])
        rows, count = product(ordered.shape[:-1]), elements.shape[-1]
    (places,) = b.routine(
        SORTING.function("tf_bisect"),
        [
            widened(b, reshape(b, ordered, (product(ordered.shape[:-1]), length))),
            widened(b, reshape(b, elements, (rows, count))),
        ],
        [(DType.int64, (rows, count))],
        [length, count, ordered.dtype in FLOATS, goes_after],
        count * COMPARISON_COST,
    )
    return reshape(b, places, elements.shape)


def _in_one_type(b: Builder, *operands: Value | Scalar) -> list[Value]:
    dtype = common_type(*operands)

    def typed(x: Value | Scalar) -> Value:
        if isinstance(x, Value):
            return b.converted(x, dtype)
        return b.map((), lambda _: scalar(x, dtype))

    return list(map(typed, operands))


@lowers("searchsorted.Tensor", "searchsorted.Scalar")
def searchsorted(
    b: Builder,
    ordered: Value,
    elements: Value | Scalar,
    _int32: bool,
    right: bool,
    side: str | None,
    sorter: Value | None,
) -> Value:
    if sorter is not None:
        b.require_shape(sorter.shape, ordered.shape)
        ordered = gather(b, ordered, -1, sorter)
    ordered, sought = _in_one_type(b, ordered, elements)
    return b.converted(places_among(b, ordered, sought, right or side == "right"), b.dtype)


@lowers("bucketize.Tensor", "bucketize.Scalar")
def bucketize(b: Builder, x: Value | Scalar, edges: Value, int32: bool, right: bool) -> Value:
    return searchsorted(b, edges, x, int32, right, None, None)


def _is_among_many(b: Builder, x: Value, candidates: Value) -> Value:
    rows = Rows(b, candidates, 0)
    ordered = flat(b, rows.taken(rows.order()))

    def searchable(at: Shape) -> Expr:
        own = load(ordered, at)
        return where(is_nan(own), float("inf"), own) if own.dtype in FLOATS else own

    places = places_among(b, b.map(ordered.shape, searchable), x, goes_after=False)
    readable = never_empty(b, ordered, 0)

    def is_found(at: Shape) -> Expr:
        place = load(places, at)
        nearest = load(readable, [lookup(place, readable.count)])
        return (place < position(ordered.count)) & apply("eq", nearest, load(x, at))

    return b.map(x.shape, is_found)


@lowers("isin.Tensor_Tensor", "isin.Tensor_Scalar", "isin.Scalar_Tensor", keeps_whole=True)
def isin(
    b: Builder, elements: Value | Scalar, tests: Value | Scalar, _unique: bool, inverts: bool
) -> Value:
    x, candidates = _in_one_type(b, elements, tests)
    candidates = flat(b, candidates)
    if candidates.count.most > FEW_CANDIDATES:
        found = _is_among_many(b, x, candidates)
    else:
        found = b.reduce(
            "max",
            x.shape,
            candidates.shape,
            lambda at, other: apply("eq", load(x, at), load(candidates, other)),
        )
    return b.map(x.shape, lambda at: ~load(found, at)) if inverts else found


def _lexicographic_order(b: Builder, matrix: Value) -> Value:
    count, width = matrix.shape
    order, _ = b.routine(
        SORTING.function("tf_sort_rows"),
        [widened(b, reshape(b, matrix, (1, count, width)))],
        [(DType.int64, (1, count)), (DType.int64, (1, count * 4))],
        [count, width, matrix.dtype in FLOATS],
        matrix.count * COMPARISON_COST,
    )
    return flat(b, order)


def _distinct_rows(b: Builder, matrix: Value, sorts: bool) -> list[Value]:
    """The first row of each run of equal ones, each row's run, and the runs' lengths."""
    count, width = matrix.shape
    order = _lexicographic_order(b, matrix) if sorts else None

    def row(rank: Index) -> Index:
        return rank if order is None else lookup(load(order, [rank]), count)

    def differs(at: Shape, column: Shape) -> Expr:
        own, before = (load(matrix, (row(r), *column)) for r in (at[0], maximum(at[0] - 1, 0)))
        return apply("ne", own, before)

    changes = b.reduce("max", [count], [width], differs)
    is_first = b.map([count], lambda at: load(changes, at) | (position(at[0]) < 1))
    (starts,) = true_positions(b, is_first)
    runs = running(b, "sum", b.converted(is_first, DType.int64), 0)
    found, (rank,) = starts.count, axes_of([count])

    def length(at: Shape) -> Expr:
        after = position(at[0] + 1)
        end = where(after < position(found), load(starts, [lookup(after, found)]), position(count))
        return end - load(starts, at)

    def first(at: Shape) -> Expr:
        return load(matrix, (row(lookup(load(starts, at[:1]), count)), at[1]))

    inverse = Piece((count,), (row(rank),), load(runs, [rank]) - 1)
    return [
        b.map((found, width), first),
        b.assemble([inverse], DType.int64, [count]),
        b.map([found], length),
    ]


def _unique_elements(b: Builder, x: Value, sorts: bool, inverts: bool, counts: bool) -> list[Value]:
    values, inverse, lengths = _distinct_rows(b, reshape(b, x, (x.count, 1)), sorts)
    nothing = b.full([0], 0, DType.int64)
    return [
        flat(b, values),
        reshape(b, inverse, x.shape) if inverts else nothing,
        lengths if counts else nothing,
    ]


def _unique_slices(b: Builder, x: Value, dim: int, sorts: bool) -> list[Value]:
    rows = Rows(b, at_least_1d(b, x), dim)
    values, *rest = _distinct_rows(b, permute(b, rows.matrix, [1, 0]), sorts)
    return [rows.restored(permute(b, values, [1, 0])), *rest]


@lowers("_unique2", sets_sizes=True)
def unique(b: Builder, x: Value, _sorted: bool, inverts: bool, counts: bool) -> list[Value]:
    return _unique_elements(b, x, True, inverts, counts)


@lowers("unique_dim", sets_sizes=True)
def unique_along(b: Builder, x: Value, dim: int, *_always_returned: bool) -> list[Value]:
    return _unique_slices(b, x, dim, sorts=True)


@lowers("unique_consecutive", sets_sizes=True)
def unique_consecutive(
    b: Builder, x: Value, inverts: bool, counts: bool, dim: int | None
) -> list[Value]:
    if dim is None:
        return _unique_elements(b, x, False, inverts, counts)
    if dim == -1:
        raise Refusal("export gives it the wrong shape at dim=-1; count the axis from 0")
    return _unique_slices(b, x, dim, sorts=False)


def ends_of(b: Builder, lengths: Value, most: Size) -> Value:
    """Where runs end that lie one after another along the last axis."""
    length = element_of(lengths).to(DType.int64)
    holds = (length >= 0) & (length <= position(most))
    b.check(lengths.shape, holds, "expected a length from 0 to \2, got \1", length, position(most))
    return running(b, "sum", b.converted(lengths, DType.int64), -1)


def runs_of(b: Builder, ends: Value, count: Size) -> Value:
    """For each of `count` positions along the last axis, the run that it lies in."""
    positions = b.map((*ends.shape[:-1], count), lambda at: position(at[-1]))
    return places_among(b, ends, positions, goes_after=True)


@lowers("repeat_interleave.Tensor", sets_sizes=True)
def repeated_positions(b: Builder, repeats: Value, size: Size | None) -> Value:
    most = b.stated_bound() if size is None else size
    ends = ends_of(b, repeats, most)
    total = b.reduce_all("sum", repeats, DType.int64)
    if size is None:
        size = b.size_from_data(total, 0, Index.of(most).most)
    else:
        message = "expected repeats that add up to output_size, \2, got \1"
        b.check((), apply("eq", total, position(size)), message, total, position(size))
    return b.converted(runs_of(b, ends, size), repeats.dtype)

"""Operators that put elements in order. Ties get the indices that PyTorch gives on Linux."""

import math
from collections.abc import Callable

from torchferry.ir.dtype import FLOATS, DType
from torchferry.ir.index import Index, Shape, Size, as_shape, axes_of, maximum, minimum, product
from torchferry.ir.scalar import FALSE, Expr, apply, load, lookup, position, where
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, Scalar, axis_of, scalar, with_item
from torchferry.lower.operators.elementwise import is_nan
from torchferry.lower.operators.reductions import running
from torchferry.lower.operators.views import at_least_1d, flat, move_axis, never_empty, reshape
from torchferry.lower.routines import INTROSORT, SORTING
from torchferry.lower.table import lowers
from torchferry.runtime.modules import CFunction

COMPARISON_COST = 20
"""Roughly the operations that sorting or searching spends on one element."""
_HEAP_RATIO = 64
"""Eager's topk keeps a heap of the best so far if the row is this many times longer than k."""
_RADIX_LENGTH = 32768
"""From here on, eager sorts a vector of integers upwards by radix, which is stable."""
_ROUNDINGS = {"lower": "floor", "higher": "ceil", "nearest": "rint"}


def widened(b: Builder, x: Value) -> Value:
    """In one of the two types that the routines compare."""
    return b.converted(x, DType.float64 if x.dtype in FLOATS else DType.int64)


class Rows:
    """A tensor as a matrix whose rows run along one of its axes."""

    def __init__(self, b: Builder, x: Value, dim: int) -> None:
        x = at_least_1d(b, x)
        self.b, self.axis = b, axis_of(x, dim)
        moved = move_axis(b, x, self.axis, x.rank - 1)
        self.outer, self.length = moved.shape[:-1], moved.shape[-1]
        self.count = product(self.outer)
        self.matrix = reshape(b, moved, (self.count, self.length))
        self.is_float = x.dtype in FLOATS

    def _indices(
        self, function: CFunction, wanted: Size, scratch: Size, cost: Size, *options: Size | Expr
    ) -> Value:
        """Runs a routine that gives `wanted` indices for each row. It takes the rows' length, and
        then `options`."""
        results = [(DType.int64, (self.count, length)) for length in (wanted, scratch)]
        rows = widened(self.b, self.matrix)
        return self.b.routine(function, [rows], results, [self.length, *options], cost)[0]

    def order(self, wanted: Size | None = None, descends: bool = False) -> Value:
        """For each row, the positions of its first `wanted` elements in a stable order."""
        wanted = self.length if wanted is None else wanted
        room = minimum(self.length, wanted * 2 + 32)
        cost = self.length + room * COMPARISON_COST
        options = wanted, room, self.is_float, descends
        return self._indices(SORTING.function("tf_sort"), wanted, room * 4, cost, *options)

    def unstable_order(self, descends: bool = False, unless: Expr = FALSE) -> Value:
        function, cost = INTROSORT.function("tf_introsort"), self.length * COMPARISON_COST
        options = self.is_float, descends, unless
        return self._indices(function, self.length, self.length * 4, cost, *options)

    def top(self, wanted: Size, descends: bool, is_sorted: bool, may_heap: bool = True) -> Value:
        by_heap = position(wanted * _HEAP_RATIO) <= position(self.length) if may_heap else FALSE
        room = minimum(self.length, wanted * _HEAP_RATIO) if may_heap else self.length
        cost = self.length * 2 + wanted * COMPARISON_COST
        options = wanted, self.is_float, descends, is_sorted, by_heap
        return self._indices(INTROSORT.function("tf_topk"), wanted, room * 2, cost, *options)

    def selected(self, rank: Size) -> Value:
        function, cost = INTROSORT.function("tf_quickselect"), self.length * 4
        return self._indices(function, 1, self.length * 2, cost, rank, self.is_float)

    def taken(self, places: Value) -> Value:
        return self.b.map(
            places.shape,
            lambda at: load(self.matrix, (at[0], lookup(load(places, at), self.length))),
        )

    def ranked(self, order: Value, rank: Callable[[Index], Expr]) -> Value:
        """For each row, the position of the element of one rank."""
        self.b.require_positive(self.length)
        return self.b.map(
            (self.count, 1), lambda at: load(order, (at[0], lookup(rank(at[0]), order.shape[1])))
        )

    def nan_counts(self) -> Value:
        return self.b.reduce(
            "sum",
            [self.count],
            [self.length],
            lambda row, column: is_nan(load(self.matrix, row + column)).to(DType.int64),
        )

    def restored(self, matrix: Value) -> Value:
        """Rows of any length, put back along the axis."""
        moved = reshape(self.b, matrix, (*self.outer, matrix.shape[1]))
        return move_axis(self.b, moved, moved.rank - 1, self.axis)

    def results(self, places: Value) -> list[Value]:
        """The elements at `places`, and the places, in the shape of the operator's results."""
        matrices = self.taken(places), places
        return [reshape(self.b, self.restored(matrix), self.b.shape) for matrix in matrices]


@lowers("sort.stable")
def sort(b: Builder, x: Value, is_stable: bool | None, dim: int, descends: bool) -> list[Value]:
    rows = Rows(b, x, dim)
    if is_stable or 1 not in b.used:
        return rows.results(rows.order(descends=descends))
    has_radix = x.rank == 1 and not descends and x.dtype not in (*FLOATS, DType.bool)
    by_radix = position(rows.length) >= _RADIX_LENGTH if has_radix else FALSE
    return rows.results(rows.unstable_order(descends, unless=by_radix))


@lowers("sort")
def unstable_sort(b: Builder, x: Value, dim: int, descends: bool) -> list[Value]:
    return sort(b, x, False, dim, descends)


@lowers("topk")
def topk(b: Builder, x: Value, k: Size, dim: int, largest: bool, is_sorted: bool) -> list[Value]:
    rows = Rows(b, x, dim)
    b.require_at_most(0, k)
    b.require_at_most(k, rows.length)
    return rows.results(rows.top(k if x.rank else 1, largest, is_sorted))


@lowers("kthvalue")
def kthvalue(b: Builder, x: Value, k: Size, dim: int, _keep: bool) -> list[Value]:
    rows = Rows(b, x, dim)
    b.require_positive(k)
    b.require_at_most(k, rows.length)
    return rows.results(rows.selected(k - 1))


def _register_median(name: str, skips_nan: bool) -> None:
    @lowers(f"{name}.dim")
    def along(b: Builder, x: Value, dim: int, _keep: bool = False) -> list[Value]:
        rows = Rows(b, x, dim)
        b.require_positive(rows.length)
        nans, length = rows.nan_counts(), position(rows.length)
        among_nans = position(0)
        if skips_nan and x.dtype in FLOATS and 1 in b.used:
            # A row of NaNs is all ties, and eager gives the one that its selection leaves first.
            ties = Rows(b, b.full([rows.length], 0, DType.int64), 0)
            among_nans = b.only_element(ties.top(1, False, False, may_heap=False))

        def rank(row: Index) -> Expr:
            numbers = length - load(nans, [row])  # and so the rank of the first NaN
            if skips_nan:
                return where(numbers > 0, apply("floor_div", numbers - 1, 2), among_nans)
            return where(numbers < length, numbers, position((rows.length - 1) // 2))

        return rows.results(rows.ranked(rows.order(), rank))

    @lowers(name)
    def overall(b: Builder, x: Value) -> Value:
        return along(b, never_empty(b, flat(b, x), math.nan), 0)[0]


_register_median("median", skips_nan=False)
_register_median("nanmedian", skips_nan=True)


def _lerp(low: Expr, high: Expr, weight: Expr) -> Expr:
    return where(weight < 0.5, low + (high - low) * weight, high - (high - low) * (1 - weight))


def _register_quantile(name: str, skips_nan: bool) -> None:
    @lowers(name, f"{name}.scalar", keeps_whole=True)
    def quantile(
        b: Builder, x: Value, wanted: Value | Scalar, dim: int | None, _keep: bool, method: str
    ) -> Value:
        rows = Rows(b, flat(b, x), 0) if dim is None else Rows(b, x, dim)
        b.require_positive(x.count)
        ordered, nans = rows.taken(rows.order()), rows.nan_counts()
        shape = as_shape([wanted.count if isinstance(wanted, Value) else 1, rows.count])
        which, row = axes_of(shape)
        q = load(flat(b, wanted), [which]) if isinstance(wanted, Value) else scalar(wanted, x.dtype)
        b.check(shape[:1], (q >= 0) & (q <= 1), "expected quantiles from 0 to 1")
        last, nan_count = position(rows.length - 1), load(nans, [row])
        if skips_nan:
            rank = q * apply("max", last - nan_count, 0).to(x.dtype)
        else:
            rank = where(nan_count > 0, 1, q) * last.to(x.dtype)

        def rounded(rounding: str) -> Expr:
            return load(ordered, (row, lookup(apply(rounding, rank), rows.length)))

        if method in _ROUNDINGS:
            body = rounded(_ROUNDINGS[method])
        else:
            weight = rank - apply("floor", rank) if method == "linear" else scalar(0.5, x.dtype)
            body = _lerp(rounded("floor"), rounded("ceil"), weight)
        return reshape(b, b.map(shape, lambda _: body), b.shape)


_register_quantile("quantile", skips_nan=False)
_register_quantile("nanquantile", skips_nan=True)


@lowers("mode")
def mode(b: Builder, x: Value, dim: int, _keep: bool) -> list[Value]:
    """The smallest of the commonest values, and where the last of them in order came from."""
    rows = Rows(b, x, dim)
    order = rows.unstable_order()
    ordered = rows.taken(order)

    def if_new(at: Shape) -> Expr:
        before = load(ordered, with_item(at, 1, maximum(at[1] - 1, 0)))
        return where(apply("ne", load(ordered, at), before), position(at[1]), 0)

    starts = running(b, "max", b.map(ordered.shape, if_new), 1)
    longest = b.reduce(
        "argmax",
        [rows.count],
        [rows.length],
        lambda row, column: position(column[0]) - load(starts, row + column),
    )
    return rows.results(rows.ranked(order, lambda row: load(longest, [row])))

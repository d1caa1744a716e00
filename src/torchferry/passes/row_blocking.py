"""Cache blocking: runs the loops over a large table's rows together, on a block of rows at a time.

A regression's gradient reads the table once for the predictions and once more for the
coefficients. This way the second reading comes from the cache.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from torchferry.ir.control import Control, While
from torchferry.ir.dtype import FLOATS, DType
from torchferry.ir.graph import Graph
from torchferry.ir.index import Index, Shape, Symbol, at_axes, axes_of, minimum, product
from torchferry.ir.nodes import Map, Node, Reduce, SetSize
from torchferry.ir.scalar import Const, Expr, Load, load, position
from torchferry.ir.value import Value

LEAST_TABLE_BYTES = 1 << 19
BLOCK_BYTES = 1 << 17
LEAST_BLOCK_ROWS = 64


class _RowDependence(Exception):
    """A row needs something of other rows."""


def _whole(value: Value) -> Expr:
    return load(value, axes_of(value.shape))


def _nothing(name: str) -> Value:
    return Value(f"blocking_{name}", DType.bool, (Index.of(0),))


def _region(name: str, nodes: Sequence[Node], outputs: Sequence[Value]) -> Graph:
    inner = {value for node in nodes for value in node.outputs}
    outer = {v.name: v for node in nodes for v in node.reads() if v not in inner and v.data is None}
    return Graph(name, tuple(nodes), outer, {value.name: value for value in outputs})


def _filling(name: str, bodies: Mapping[Value, Expr], before: Sequence[Node] = ()) -> Graph:
    maps = (Map(output=value, body=body) for value, body in bodies.items())
    return _region(name, [*before, *maps], list(bodies))


class _BlockedLoop:
    def __init__(self, table: Value) -> None:
        self.length = table.shape[0]
        row_bytes = product(table.shape[1:]).most * table.dtype.bytes
        self.block = LEAST_BLOCK_ROWS * max(BLOCK_BYTES // (row_bytes * LEAST_BLOCK_ROWS), 1)
        self.start = Symbol("first row", 0, self.length.most, is_from_data=True)
        self.rows = Symbol("block rows", 1, self.block, is_from_data=True)
        self.nodes: list[Node] = []
        self.blocks: dict[Value, Value] = {}
        """For each value that has rows, the block that stands in for it."""
        self.sums: dict[Value, Value] = {}
        """For each sum over the rows, one block's share."""

    def covers(self, node: Map | Reduce) -> bool:
        extents = node.extents if isinstance(node, Reduce) else ()
        is_sum = isinstance(node, Reduce) and node.kind == "sum" and node.output.dtype in FLOATS
        has_rows = (node.output.shape + extents).count(self.length) == 1
        return has_rows and (is_sum or self.length not in extents)

    def _cut(self, shape: Shape) -> Shape:
        return tuple(Index.of(self.rows) if n == self.length else n for n in shape)

    def _local(self, expr: Expr, row: Index) -> Expr:
        if not isinstance(expr, Load) or expr.value not in self.blocks:
            return expr
        axis, at = expr.value.shape.index(self.length), list(expr.indices)
        if len(at) != expr.value.rank or at[axis] != row + Index.of(self.start):
            raise _RowDependence
        at[axis] = row
        return load(self.blocks[expr.value], at)

    def add(self, node: Map | Reduce) -> None:
        old = node.output
        extents = old.shape + (node.extents if isinstance(node, Reduce) else ())
        at, axis = list(axes_of(self._cut(extents))), extents.index(self.length)
        row = at[axis]
        at[axis] = row + Index.of(self.start)
        body = node.body.transformed(lambda expr: self._local(expr, row), at_axes(at))
        output = Value(f"{old.name}_block", old.dtype, self._cut(old.shape))
        if isinstance(node, Reduce):
            node = replace(node, extents=self._cut(node.extents))
        self.nodes.append(replace(node, output=output, body=body))
        (self.blocks if axis < old.rank else self.sums)[old] = output

    def looped(self) -> list[Node]:
        done = Value("blocking_done", DType.int64, ())
        totals = {old: Value(f"{old.name}_total", DType.float64, old.shape) for old in self.sums}
        steps = {done: _whole(done) + self.block} | {
            total: _whole(total) + _whole(self.sums[old]).to(total.dtype)
            for old, total in totals.items()
        }
        upcoming = {value: replace(value, name=f"{value.name}_next") for value in steps}
        left = minimum(self.length - Index.of(self.start), Index.of(self.block))
        sizes = (
            SetSize(output=_nothing("start"), symbol=self.start, number=_whole(done)),
            SetSize(output=_nothing("rows"), symbol=self.rows, number=position(left)),
        )
        flag = Value("blocking_goes_on", DType.bool, ())
        regions = (
            _filling("start", {value: Const(0, value.dtype) for value in steps}),
            _filling("test", {flag: _whole(done) < position(self.length)}),
            _filling("body", {upcoming[v]: new for v, new in steps.items()}, [*sizes, *self.nodes]),
            _filling("carry", {value: _whole(new) for value, new in upcoming.items()}),
        )
        return [
            While(output=_nothing("loop"), regions=regions, flag=flag, results=tuple(steps)),
            *(Map(output=old, body=_whole(total).to(old.dtype)) for old, total in totals.items()),
        ]


def _blocked(graph: Graph, table: Value) -> Graph:
    loop, count = _BlockedLoop(table), graph.invariant_count
    before, after = list(graph.nodes[:count]), []
    later: set[Value] = set()
    for node in graph.nodes[count:]:
        reads = node.reads()
        is_late = any(value in later or value in loop.sums for value in reads)
        if isinstance(node, Map | Reduce) and loop.covers(node) and not is_late:
            loop.add(node)
        elif isinstance(node, SetSize | Control) or not loop.blocks.keys().isdisjoint(reads):
            raise _RowDependence
        elif is_late:
            after.append(node)
            later.update(node.outputs)
        else:
            before.append(node)
    if not graph.results.isdisjoint(loop.blocks):
        raise _RowDependence
    symbols = (*graph.symbols, loop.start, loop.rows)
    return replace(graph, nodes=(*before, *loop.looped(), *after), symbols=symbols)


def block_rows(graph: Graph) -> Graph:
    """Only where a sampler runs the method, for a block is too small to share among threads."""
    readers = Counter(
        value for node in graph.nodes[graph.invariant_count :] for value in node.reads()
    )
    tables = (value for value, count in readers.items() if count > 1 and value.rank > 1)
    table = max(tables, key=lambda value: value.most_bytes, default=None)
    if not graph.is_repeated or not table or table.most_bytes < LEAST_TABLE_BYTES:
        return graph
    try:
        return _blocked(graph, table) if table.shape[0].most > 4 * LEAST_BLOCK_ROWS else graph
    except _RowDependence:
        return graph

"""Shaders for the nodes that are loops."""

from collections.abc import Iterator, Sequence

from torchferry.backends.gpu.shader import MOST_THREADS, Declined, Shader, parts, threads_for
from torchferry.backends.metal.shaders.expressions import Local, MetalWriter, literal, metal_type
from torchferry.backends.metal.shaders.function import Function
from torchferry.codegen.nests import Nest, moving_axes, reduction_axes
from torchferry.ir.dtype import FLOATS, DType
from torchferry.ir.index import Axis, Shape, Symbol, axes_of, flatten, product
from torchferry.ir.nodes import Assemble, Map, Piece, Reduce, Scan, identity
from torchferry.ir.scalar import Apply, Expr, Lookup, index_of, position
from torchferry.ir.value import Value
from torchferry.passes.layouts import typical_stride

MOST_WRITES_IN_ORDER = 4096
"""One thread makes them, so more would be far slower than on the CPU."""
MOST_SCANNED = 1 << 16
"""Of one line, which has one thread. The system ends a shader that runs for too long."""
LANE_TERMS = 16
"""A reduction is shared out until each thread has about this many terms."""
LEAST_THREADS = 32
ENOUGH_OUTPUTS = 4096
"""So many keep a GPU busy with one thread each."""
_COMBINE = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}


def _counters(writer: MetalWriter, point: str, extents: Shape, first: int = 0) -> None:
    """Splits `point`, which lies within the nest, into its loops' counters."""
    for axis, extent in enumerate(extents):
        inner, counter = product(extents[axis + 1 :]), f"uint({point})"
        if inner != 1:
            counter += f" / uint({writer.index(inner)})"
        if axis:
            counter += f" % uint({writer.index(extent)})"
        writer.line(f"const int i{first + axis} = int({counter});")


def _at(function: Function, point: str, extents: Shape, first: int, name: str, expr: Expr) -> str:
    """Statements that give `name` the expression's value at a point of the nest."""

    def write(writer: MetalWriter) -> str:
        _counters(writer, point, extents, first)
        return f"const {metal_type(expr.dtype)} {name} = {writer.expr(expr)};"

    return function.statements(write)


def _outer_counters(function: Function, extents: Shape) -> str:
    def write(writer: MetalWriter) -> str:
        _counters(writer, "point", extents)
        return ""

    return function.statements(write)


def _combined(function: Function, kind: str, dtype: DType) -> str:
    """Statements that take `term` into `total`."""
    if kind not in _COMBINE:
        raise Declined(f"there is no shader for a running {kind}")
    combined = Apply(_COMBINE[kind], (Local("total", dtype), Local("term", dtype)), dtype)
    return function.statements(lambda writer: f"total = {writer.expr(combined)};")


def _total(function: Function, kind: str, dtype: DType) -> dict[str, object]:
    """What the macros of totals.metal.jinja take."""
    return {
        "type": metal_type(dtype),
        "identity": literal(identity(kind, dtype)),
        "combine": _combined(function, kind, dtype),
        "is_float_sum": kind == "sum" and dtype in FLOATS,
    }


def _may_collide(piece: Piece) -> bool:
    """Places that come from data count too: a permutation is none on the self-test's operands."""
    lookups = (atom for index in piece.place for atom in index.atoms if isinstance(atom, Lookup))
    moves = any(isinstance(atom, Axis) for one in lookups for atom in one.inner_atoms())
    return piece.may_repeat or moves


def _piece_shader(piece: Piece, output: Value, symbols: Sequence[Symbol], kind: str) -> Shader:
    function, count = Function(symbols, output), product(piece.extents)
    address, order = flatten(piece.place, output.shape), moving_axes(piece.extents)
    is_ordered = _may_collide(piece)
    if not is_ordered:
        order.sort(key=lambda axis: -typical_stride(address, axis))
    elif count.most > MOST_WRITES_IN_ORDER:
        raise Declined("its writes may hit one place, so they have to be made one after another")
    nest = Nest.of(piece.extents, position(address), piece.body).ordered(order)
    nest = nest.merged(0, len(order))

    def write(writer: MetalWriter) -> str:
        _counters(writer, "point", nest.extents)
        element, target = nest.exprs[1], f"out[{writer.index(index_of(nest.exprs[0]))}]"
        if piece.accumulates:
            writer.line(f"const {metal_type(output.dtype)} total = {target};")
            operands = Local("total", output.dtype), element
            element = Apply(_COMBINE[piece.kind], operands, output.dtype)
        return f"{target} = {writer.expr(element)};"

    function.pointers(out=output)
    function.integers(count=count)
    threads = 1 if is_ordered else threads_for(count.most)
    groups = [1 if is_ordered else parts(count, threads)]
    work = function.statements(write)
    terms = count if is_ordered else threads
    return function.shader("points", kind, groups, threads, terms, work=work, is_ordered=is_ordered)


def map_shaders(node: Map, symbols: Sequence[Symbol]) -> Iterator[Shader]:
    piece = Piece(node.output.shape, axes_of(node.output.shape), node.body)
    yield _piece_shader(piece, node.output, symbols, "elementwise shader")


def assemble_shaders(node: Assemble, symbols: Sequence[Symbol]) -> Iterator[Shader]:
    for piece in node.pieces:
        yield _piece_shader(piece, node.output, symbols, "copy shader")


def _sharing(outputs: int, length: int, is_across: bool) -> tuple[int, int]:
    """How many outputs a group has, and how many lanes share each."""
    lanes = threads_for(length // LANE_TERMS)
    if not is_across:
        return threads_for(outputs, max(LEAST_THREADS // lanes, 1)), lanes
    width = threads_for(outputs, LEAST_THREADS)
    return width, 1 if outputs >= ENOUGH_OUTPUTS else min(lanes, MOST_THREADS // width)


def reduce_shaders(node: Reduce, symbols: Sequence[Symbol]) -> Iterator[Shader]:
    function, shape = Function(symbols, node.output), node.output.shape
    # Neighbouring threads should read neighbouring elements, be they of one output or of several.
    kept, reduced, is_across = reduction_axes(node)
    nest = Nest.of(shape + node.extents, node.body).ordered(kept + reduced)
    nest = nest.merged(len(kept), len(nest.extents))
    outer, inner = nest.extents[: len(kept)], nest.extents[len(kept) :]

    count, length, kind = node.output.count, product(inner), node.kind.removeprefix("arg")
    width, lanes = _sharing(count.most, length.most, is_across)
    function.pointers(out=node.output)
    function.integers(count=count, terms=length)
    yield function.shader(
        "place" if node.kind.startswith("arg") else "reduce",
        "reduction shader",
        [parts(count, width)],
        width * lanes,
        length * width,
        width=width,
        lanes=lanes,
        is_across=is_across,
        beats=">" if kind == "max" else "<",
        counters=_outer_counters(function, outer),
        term=_at(function, "at", inner, len(outer), "term", nest.exprs[0]),
        total=_total(function, kind, node.body.dtype),
    )


def scan_shaders(node: Scan, symbols: Sequence[Symbol]) -> Iterator[Shader]:
    function, shape = Function(symbols, node.output), node.output.shape
    if shape[node.axis].most > MOST_SCANNED:
        raise Declined(f"a running total could be over {MOST_SCANNED:,} long, for one GPU thread")
    others = [axis for axis in moving_axes(shape) if axis != node.axis]
    nest = Nest.of(shape, node.body).ordered([*others, node.axis])
    count = product(nest.extents[:-1])
    function.pointers(out=node.output)
    function.integers(count=count, terms=shape[node.axis], stride=product(shape[node.axis + 1 :]))
    threads = threads_for(count.most, LEAST_THREADS)
    yield function.shader(
        "scan",
        "scan shader",
        [parts(count, threads)],
        threads,
        shape[node.axis] * threads,
        counters=_outer_counters(function, nest.extents[:-1]),
        term=_at(function, "at", nest.extents[-1:], len(others), "term", nest.exprs[0]),
        total=_total(function, node.kind, node.body.dtype),
    )

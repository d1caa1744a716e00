"""C for the nodes that are loops. They are shaped so that the C compiler vectorises them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager

from torchferry.codegen.expressions import Writer, operation
from torchferry.codegen.kernel import ENTRY, NAME, SIZES, KernelSource, loop_functions
from torchferry.codegen.literals import c_number, c_type
from torchferry.codegen.nests import Nest, moving_axes, reduction_axes
from torchferry.ir.dtype import FLOATS, DType
from torchferry.ir.index import Index, Shape, Symbol, axes_of, flatten, product
from torchferry.ir.nodes import Assemble, Map, Piece, Reduce, Scan, identity
from torchferry.ir.scalar import Apply, Expr, index_of, position
from torchferry.ir.value import Value
from torchferry.kernels.microkernels import indented
from torchferry.passes.layouts import typical_stride

LANES = 64
"""Running totals that a reduction keeps side by side."""
SHORT_LANES = 8
"""As many for a short, simple sum, such as a row of a matrix by a vector: they fit registers."""
SIMPLE_PARTS = 5
FLOAT_RUN = 32
"""Terms of a float32 product that are added as floats: widening each would triple the time."""
ENOUGH_UNITS = 16
"""Outer loops are joined until threads have this many iterations to share."""
_COMBINE = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "logsumexp": "tf_log_add_exp"}


def _for(counter: str, first: str, end: str, step: int = 1) -> str:
    advance = f"{counter}++" if step == 1 else f"{counter} += {step}"
    return f"for (int64_t {counter} = {first}; {counter} < {end}; {advance})"


@contextmanager
def nested(writer: Writer, extents: Shape, axes: range) -> Iterator[None]:
    with ExitStack() as blocks:
        for axis in axes:
            blocks.enter_context(writer.block(_for(f"i{axis}", "0", writer.index(extents[axis]))))
        yield


def _identity(kind: str, dtype: DType) -> str:
    return c_number(identity(kind, dtype).number, dtype)


class _Total:
    """A running total. Float sums and products are kept in double, so length costs no digits."""

    def __init__(self, kind: str, dtype: DType) -> None:
        self.kind = kind
        self.dtype = DType.float64 if dtype in FLOATS and kind not in ("max", "min") else dtype
        self.type, self.identity = c_type(self.dtype), _identity(kind, dtype)

    def update(self, total: str, term: str) -> str:
        return f"{total} = {operation(_COMBINE[self.kind], self.dtype, (total, term))};"

    def lanes(self) -> list[str]:
        fill = f"{_for('lane', '0', str(LANES))} totals[lane] = {self.identity};"
        return [f"{self.type} totals[{LANES}];", fill]


class _LoopKernel:
    """A kernel of one or more loop nests that write `output`, each shared among the threads."""

    def __init__(self, output: Value, symbols: Sequence[Symbol]) -> None:
        self.output, self.symbols = output, symbols
        self.entry = Writer(symbols)
        self.functions: list[str] = []
        self.count = 0

    @contextmanager
    def shared(self, nest: Nest, shareable: int, is_parallel: bool = True) -> Iterator[Writer]:
        """Opens the first `shareable` loops of the nest, with threads dividing the outer ones."""
        writer, extents = Writer(self.symbols, self.entry.operands), nest.extents
        joined = min(shareable, 1)
        while joined < shareable - 1 and product(extents[:joined]).least < ENOUGH_UNITS:
            joined += 1
        with writer.block(_for("i0" if joined == 1 else "unit", "first", "end")):
            for axis in range(joined if joined > 1 else 0):
                inner, own = map(writer.index, (product(extents[axis + 1 : joined]), extents[axis]))
                writer.line(f"TF_UNUSED const int64_t i{axis} = unit / ({inner}) % ({own});")
            with nested(writer, extents, range(joined, shareable)):
                yield writer
        self._launch(
            writer, nest, product(extents[:joined]), product(extents[joined:]), is_parallel
        )

    @contextmanager
    def ranged(self, nest: Nest, units: Index, unit_size: Index) -> Iterator[Writer]:
        writer = Writer(self.symbols, self.entry.operands)
        yield writer
        self._launch(writer, nest, units, unit_size, True)

    def _launch(
        self, writer: Writer, nest: Nest, units: Index, unit_size: Index, is_parallel: bool
    ) -> None:
        suffix = f"part{self.count}"
        self.count += 1
        self.functions += loop_functions(writer, suffix, [self.output], ["first", "end"])
        count = self.entry.index(units)
        if is_parallel:
            cost = self.entry.index(unit_size * (1 + len(nest.exprs[-1].parts) // 4))
            self.entry.line(f"tf_run_loop(launch, {NAME}_{suffix}, {count}, {cost});")
        else:
            self.entry.line(f"{NAME}_{suffix}(launch, 0, {count});")

    def target(self, writer: Writer, address: Expr) -> str:
        return f"{writer.pointer(self.output)}[{writer.index(index_of(address))}]"

    def kernel(self, kind: str) -> KernelSource:
        lines = [*self.functions, f"{ENTRY} {{", SIZES, *self.entry.lines, "return 0;", "}"]
        return KernelSource(indented(lines), tuple(self.entry.operands), kind)

    def write(self, piece: Piece) -> None:
        address = flatten(piece.place, self.output.shape)
        order = moving_axes(piece.extents)
        if not piece.may_repeat:
            order.sort(key=lambda axis: -typical_stride(address, axis))
        nest = Nest.of(piece.extents, position(address), piece.body).ordered(order)
        nest = nest.merged(0, len(order))
        with self.shared(nest, len(nest.extents), not piece.may_repeat) as writer:
            element, target = writer.expr(nest.exprs[1]), self.target(writer, nest.exprs[0])
            if piece.accumulates:
                element = operation(_COMBINE[piece.kind], self.output.dtype, (target, element))
            writer.line(f"{target} = {element};")


def _own_address(value: Value) -> Expr:
    return position(flatten(axes_of(value.shape), value.shape))


def map_kernel(node: Map, symbols: Sequence[Symbol]) -> KernelSource:
    kernel, shape = _LoopKernel(node.output, symbols), node.output.shape
    kernel.write(Piece(shape, axes_of(shape), node.body))
    return kernel.kernel("elementwise loop")


def assemble_kernel(node: Assemble, symbols: Sequence[Symbol]) -> KernelSource:
    kernel = _LoopKernel(node.output, symbols)
    for piece in node.pieces:
        kernel.write(piece)
    return kernel.kernel("copy loops")


def _is_float_matmul(total: _Total, body: Expr) -> bool:
    """Whether it is the sum in a float32 matrix-vector product."""
    is_product = isinstance(body, Apply) and body.op == "mul" and len(body.parts) == 3
    return is_product and total.kind == "sum" and body.dtype == DType.float32


def _reduce_across(kernel: _LoopKernel, nest: Nest, outer: int, total: _Total) -> None:
    """Neighbouring outputs read neighbouring elements, so each lane serves one output."""
    last, extents, body = outer - 1, nest.extents, nest.exprs[1]
    is_float_matmul = len(extents) == outer + 1 and _is_float_matmul(total, body)

    def in_runs(writer: Writer, lanes: Callable[[], AbstractContextManager[None]]) -> None:
        length = writer.index(extents[outer])
        with writer.block(_for("run", "0", length, FLOAT_RUN)):
            writer.line(f"float partial[{LANES}] = {{0}};")
            terms = _for(f"i{outer}", "run", f"tf_min(run + {FLOAT_RUN}, {length})")
            with writer.block(terms), lanes():
                writer.line(f"partial[lane] += {writer.expr(body)};")
            with lanes():
                writer.line("totals[lane] += partial[lane];")

    def blocks(writer: Writer, first: str, end: str) -> None:
        @contextmanager
        def lanes() -> Iterator[None]:
            with writer.block(_for("lane", "0", "width")):
                writer.line(f"TF_UNUSED const int64_t i{last} = start + lane;")
                yield

        with writer.block(_for("start", first, end, LANES)):
            writer.line(f"const int64_t width = tf_min({LANES}, {end} - start);")
            writer.lines += total.lanes()
            if is_float_matmul:
                in_runs(writer, lanes)
            else:
                with nested(writer, extents, range(outer, len(extents))), lanes():
                    writer.line(total.update("totals[lane]", writer.expr(nest.exprs[1])))
            with lanes():
                writer.line(f"{kernel.target(writer, nest.exprs[0])} = totals[lane];")

    if last:
        with kernel.shared(nest, last) as writer:
            blocks(writer, "0", writer.index(extents[last]))
    elif extents[0].most <= LANES and (is_float_matmul or body.dtype == DType.float64):
        # Undivided, the width is a constant, and the totals can stay in registers.
        with kernel.ranged(nest, Index.of(1), product(extents)) as writer:
            blocks(writer, "0", writer.index(extents[0]))
    else:
        with kernel.ranged(nest, extents[0], product(extents[1:])) as writer:
            blocks(writer, "first", "end")


def _reduce_along(kernel: _LoopKernel, nest: Nest, outer: int, total: _Total) -> None:
    """One output reads a long run, which the lanes share."""
    last = len(nest.extents) - 1
    with kernel.shared(nest, outer) as writer:
        length = writer.index(nest.extents[last])
        writer.lines += total.lanes()
        with (
            nested(writer, nest.extents, range(outer, last)),
            writer.block(_for("start", "0", length, LANES)),
            writer.block(_for("lane", "0", f"tf_min({LANES}, {length} - start)")),
        ):
            writer.line(f"TF_UNUSED const int64_t i{last} = start + lane;")
            writer.line(total.update("totals[lane]", writer.expr(nest.exprs[1])))
        with (
            writer.block(f"for (int64_t half = {LANES // 2}; half; half /= 2)"),
            writer.block(_for("lane", "0", "half")),
        ):
            writer.line(total.update("totals[lane]", "totals[lane + half]"))
        writer.line(f"{kernel.target(writer, nest.exprs[0])} = totals[0];")


def _reduce_short_run(kernel: _LoopKernel, nest: Nest, outer: int, total: _Total) -> None:
    """The lanes are spelled as a vector, or the compiler would take them from different outputs."""
    is_one_run = nest.extents[outer].most <= SHORT_LANES * FLOAT_RUN
    lanes = "eight_floats" if is_one_run and _is_float_matmul(total, nest.exprs[1]) else "eight"
    with kernel.shared(nest, outer) as writer:
        length = writer.index(nest.extents[outer])
        writer.line(f"const int64_t whole = ({length}) & -{SHORT_LANES};")
        writer.line(f"tf_{lanes} totals = {{0}}, terms = {{0}};")
        with writer.block(_for("start", "0", "whole", SHORT_LANES)):
            with writer.block(_for("lane", "0", str(SHORT_LANES))):
                writer.line(f"TF_UNUSED const int64_t i{outer} = start + lane;")
                writer.line(f"terms[lane] = {writer.expr(nest.exprs[1])};")
            writer.line("totals += terms;")
        writer.line(f"double total = tf_sum_of_{lanes}(&totals);")
        with writer.block(_for(f"i{outer}", "whole", length)):
            writer.line(total.update("total", writer.expr(nest.exprs[1])))
        writer.line(f"{kernel.target(writer, nest.exprs[0])} = total;")


def _reduce_plainly(kernel: _LoopKernel, nest: Nest, outer: int, total: _Total) -> None:
    with kernel.shared(nest, outer) as writer:
        writer.line(f"{total.type} total = {total.identity};")
        with nested(writer, nest.extents, range(outer, len(nest.extents))):
            writer.line(total.update("total", writer.expr(nest.exprs[1])))
        writer.line(f"{kernel.target(writer, nest.exprs[0])} = total;")


def _reduce_to_place(kernel: _LoopKernel, nest: Nest, outer: int, kind: str) -> None:
    """The first NaN wins, or else the first of the best."""
    body = nest.exprs[1]
    with kernel.shared(nest, outer) as writer:
        writer.line(f"{c_type(body.dtype)} best = {_identity(kind, body.dtype)};")
        writer.line("int64_t place = 0, count = 0;")
        with nested(writer, nest.extents, range(outer, len(nest.extents))):
            term = writer.expr(body)
            better = f"{term} {'>' if kind == 'max' else '<'} best"
            if body.dtype in FLOATS:
                better += f" || ({term} != {term} && best == best)"
            writer.line(f"if ({better}) best = {term}, place = count;")
            writer.line("count++;")
        writer.line(f"{kernel.target(writer, nest.exprs[0])} = place;")


def _is_short_and_simple(nest: Nest) -> bool:
    body, is_short = nest.exprs[1], 2 * SHORT_LANES <= nest.extents[-1].most <= 8 * LANES
    return is_short and body.dtype in FLOATS and len(body.parts) <= SIMPLE_PARTS


def reduce_kernel(node: Reduce, symbols: Sequence[Symbol]) -> KernelSource:
    kernel, shape = _LoopKernel(node.output, symbols), node.output.shape
    kept, reduced, is_across = reduction_axes(node)
    nest = Nest.of(shape + node.extents, _own_address(node.output), node.body)
    nest = nest.ordered(kept + reduced).merged(len(kept), len(kept) + len(reduced))
    inner = len(nest.extents) - len(kept)
    nest = nest.merged(0, len(kept))
    outer = len(nest.extents) - inner
    if node.kind.startswith("arg"):
        _reduce_to_place(kernel, nest, outer, node.kind.removeprefix("arg"))
        return kernel.kernel("reduction loop")
    if is_across:
        strategy = _reduce_across
    elif inner == 1 and node.kind == "sum" and _is_short_and_simple(nest):
        strategy = _reduce_short_run
    else:
        strategy = _reduce_along if inner and nest.extents[-1].most >= LANES else _reduce_plainly
    strategy(kernel, nest, outer, _Total(node.kind, node.body.dtype))
    return kernel.kernel("reduction loop")


def scan_kernel(node: Scan, symbols: Sequence[Symbol]) -> KernelSource:
    kernel, shape = _LoopKernel(node.output, symbols), node.output.shape
    others = [axis for axis in moving_axes(shape) if axis != node.axis]
    nest = Nest.of(shape, _own_address(node.output), node.body).ordered([*others, node.axis])
    total = _Total(node.kind, node.body.dtype)
    with kernel.shared(nest, len(others)) as writer:
        writer.line(f"{total.type} total = {total.identity};")
        with nested(writer, nest.extents, range(len(others), len(others) + 1)):
            writer.line(total.update("total", writer.expr(nest.exprs[1])))
            writer.line(f"{kernel.target(writer, nest.exprs[0])} = total;")
    return kernel.kernel("scan loop")

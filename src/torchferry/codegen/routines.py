"""C for the nodes that call a hand-written routine."""

from collections.abc import Sequence

from torchferry.codegen.expressions import Writer
from torchferry.codegen.kernel import ENTRY, NAME, SIZES, Kernel, loop_functions
from torchferry.ir.index import Symbol, product
from torchferry.ir.nodes import Routine
from torchferry.ir.value import Value
from torchferry.kernels.microkernels import indented


def routine_kernel(node: Routine, symbols: Sequence[Symbol]) -> Kernel:
    entry = Writer(symbols)
    writer = Writer(symbols, entry.operands)

    def part(value: Value) -> str:
        if value.shape[0] == 1:
            return writer.pointer(value)
        return f"{writer.pointer(value)} + item * ({writer.index(product(value.shape[1:]))})"

    with writer.block("for (int64_t item = first; item < end; item++)"):
        arguments = [
            *map(writer.pointer, node.inputs[: node.shared]),
            *map(part, (*node.inputs[node.shared :], *node.results)),
            *map(writer.expr, node.numbers),
        ]
        writer.line(f"{node.function.name}({', '.join(arguments)});")
    count, cost = entry.index(node.iterations), entry.index(node.cost)
    lines = [
        *loop_functions(writer, "items", node.results, ["first", "end"]),
        f"{ENTRY} {{",
        SIZES,
        *entry.lines,
        f"tf_run_loop(launch, {NAME}_items, {count}, {cost});",
        "return 0;",
        "}",
    ]
    kind = node.function.name.removeprefix("tf_").replace("_", " ")
    return Kernel(indented(lines), tuple(entry.operands), f"{kind} routine")

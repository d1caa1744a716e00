"""C for the small steps that run on the calling thread: checks, sizes, jumps and state."""

from collections.abc import Sequence

from torchferry.codegen.expressions import Writer
from torchferry.codegen.kernel import ENTRY, SIZES, KernelSource
from torchferry.codegen.literals import c_type
from torchferry.codegen.loops import nested
from torchferry.ir.index import Symbol
from torchferry.ir.nodes import Check, NewKey, SetSize
from torchferry.ir.scalar import Expr, position
from torchferry.ir.value import Value
from torchferry.kernels.microkernels import indented


def _kernel(
    writer: Writer, kind: str, result: str = "0", written: Value | None = None
) -> KernelSource:
    pointers = [
        f"{'const ' * (value is not written)}{c_type(value.dtype)} *p{number} = "
        f"launch->operands[{number}];"
        for value, number in writer.operands.items()
    ]
    lines = [f"{ENTRY} {{", SIZES, *pointers, *writer.lines, f"return {result};", "}"]
    return KernelSource(indented(lines), tuple(writer.operands), kind)


def check_kernel(node: Check, symbols: Sequence[Symbol]) -> KernelSource:
    writer = Writer(symbols)
    with (
        nested(writer, node.extents, range(len(node.extents))),
        writer.block(f"if (!{writer.expr(node.holds)})"),
    ):
        for slot, number in enumerate(node.evidence):
            writer.line(f"launch->evidence[{slot}] = {writer.expr(number)};")
        writer.line("return 1;")
    return _kernel(writer, "check")


def size_kernel(node: SetSize, symbols: Sequence[Symbol]) -> KernelSource:
    writer = Writer(symbols)
    writer.line(f"launch->sizes[{symbols.index(node.symbol)}] = {writer.expr(node.number)};")
    return _kernel(writer, "size from data")


def key_kernel(node: NewKey, symbols: Sequence[Symbol]) -> KernelSource:
    writer = Writer(symbols)
    is_needed = writer.expr(position(node.count) > 0)
    key = f"*(uint64_t *){writer.pointer(node.output)}"
    writer.line(f"{key} = {is_needed} ? tf_random_key(launch->random) : 0;")
    return _kernel(writer, "random key", written=node.output)


def jump_kernel(condition: Expr) -> KernelSource:
    writer = Writer([])
    return _kernel(writer, "jump", writer.expr(condition))


def commit_kernel(value: Value) -> KernelSource:
    """Copies `value` over one more operand."""
    writer = Writer([])
    writer.line(f"memcpy(launch->operands[1], {writer.pointer(value)}, {value.most_bytes});")
    return _kernel(writer, "state update")

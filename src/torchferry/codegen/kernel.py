"""The C of one step of a launch plan."""

from collections.abc import Sequence
from dataclasses import dataclass

from torchferry.codegen.expressions import Writer
from torchferry.codegen.literals import c_type
from torchferry.ir.value import Value

NAME = "KERNEL"
"""Stands for the kernel's name until kernels with the same text have been merged."""
ENTRY = f"static TF_TARGET int {NAME}(tf_launch *launch)"
TUNED = "/* tuned */"
"""Marks a kernel that is worth compiling even for an instruction set that borrows its loops."""
SIZES = "TF_UNUSED const int64_t *sizes = launch->sizes;"


@dataclass(frozen=True)
class KernelSource:
    text: str
    operands: tuple[Value, ...]
    kind: str
    """What runs the step, for people."""


def loop_functions(
    writer: Writer, suffix: str, outputs: Sequence[Value], ranges: list[str], block: str = ""
) -> list[str]:
    """Wrap the writer's lines as NAME_suffix(launch, *ranges), with a float pointer `block` first.

    They go in a function of their own, since compilers heed `restrict` only on parameters.
    """
    pointers = [
        f"{'const ' * (one not in outputs)}{c_type(one.dtype)} *restrict {writer.pointer(one)}"
        for one in writer.used
    ]
    operands = [f"launch->operands[{writer.operand(value)}]" for value in writer.used]
    declared = [f"TF_UNUSED int64_t {name}" for name in ranges]
    if block:
        declared, ranges = [f"float *restrict {block}", *declared], [block, *ranges]
    inner = ", ".join([*pointers, "TF_UNUSED const int64_t *restrict sizes", *declared])
    outer = ", ".join(["const tf_launch *launch", *declared])
    return [
        f"TF_INLINE void {NAME}_{suffix}_loops({inner}) {{",
        *writer.lines,
        "}",
        f"static TF_TARGET void {NAME}_{suffix}({outer}) {{",
        f"{NAME}_{suffix}_loops({', '.join([*operands, 'launch->sizes', *ranges])});",
        "}",
    ]

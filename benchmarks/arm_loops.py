"""Estimates of the Arm kernels' inner loops, by llvm-mca: python benchmarks/arm_loops.py"""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from torchferry.kernels import depthwise
from torchferry.kernels.library import TUNED
from torchferry.quant import int8
from torchferry.runtime.modules import collect
from torchferry.targets import TARGETS
from torchferry.toolchain.compiler import assembly_of

MCA = "llvm-mca-19"  # other versions lack some of the processors, or model them differently
ARITHMETIC = re.compile(r"\s*(fmla|sdot|smmla|smull2?|smlal2?|sadalp)\s")
ROUNDS = 200


class Loop(NamedTuple):
    title: str
    unit: str
    function: str
    processors: tuple[str, ...]
    is_bound_by_arithmetic: bool = True
    """The tests then hold it within 10% of that bound, on the first processor."""


BOTH = ("neoverse-n1", "cortex-a55")
SLIDES = ((3, 1), (3, 2), (5, 1), (5, 2), (7, 1))
LOOPS = (
    Loop("float32 matmul", "microkernels_neon.c", "matmul_5x16", BOTH),
    *(
        Loop(
            f"float32 depthwise, kernel width {size}, stride {stride}",
            "sliding_neon.c",
            f"tf_slide_{size}_{stride}_7_neon",
            BOTH,
            (size, stride) != (3, 2),  # which loads a vector for every 1.2 multiplications
        )
        for size, stride in SLIDES
    ),
    Loop("float32 depthwise, other shapes", "microkernels_neon.c", "depthwise_4x16", BOTH, False),
    Loop("int8, NEON", "int8_neon.c", "int8_2x16", BOTH),
    Loop("int8, dotprod", "int8_dotprod.c", "int8_5x16", BOTH),
    Loop("int8, i8mm", "int8_i8mm.c", "int8_4x16", ("neoverse-n2", "cortex-a510"), False),
)


def instructions(loop: Loop) -> list[str]:
    """The function's block with the most arithmetic, as it is compiled for Android."""
    slides = [depthwise.sliding_kernel(size, stride, 7) for size, stride in SLIDES]
    sources = collect(int8.MODULE, depthwise.SLIDING, TUNED.module(slides))
    text = assembly_of(loop.unit, sources, TARGETS["android-arm64"])
    (body,) = re.findall(rf"(?ms)^{loop.function}:(.*?)^\.Lfunc_end", text)
    blocks = (re.findall(r"(?m)^\t[a-z].*", b) for b in re.split(r"(?m)^(?:\.LBB|// %bb)", body))
    return max(blocks, key=lambda block: sum(map(bool, map(ARITHMETIC.match, block))))


def cycles(lines: list[str], processor: str) -> float:
    """Of one round, with every load served by the first-level cache."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "loop.s")
        path.write_text("\n".join(lines) + "\n")
        options = "-mtriple=aarch64", f"-mcpu={processor}", f"-iterations={ROUNDS}"
        report = subprocess.check_output([MCA, *options, path], text=True)
    return int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) / ROUNDS


def bound(lines: list[str], processor: str) -> float:
    return cycles(list(filter(ARITHMETIC.match, lines)), processor)


def main() -> None:
    print("| Loop | Processor | Cycles | Arithmetic alone | Ratio |\n|---|---|---|---|---|")
    for loop in LOOPS:
        lines = instructions(loop)
        for processor in loop.processors:
            whole, least = cycles(lines, processor), bound(lines, processor)
            figures = f"{whole:.1f} | {least:.1f} | {whole / least:.2f}"
            print(f"| {loop.title} | {processor} | {figures} |")


if __name__ == "__main__":
    main()

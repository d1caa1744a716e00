"""Which matmuls it takes."""

from pathlib import Path

from torchferry.backends.accelerate import LEAST_ROWS
from torchferry.backends.matmul import MATMULS, offload_matmuls
from torchferry.codegen.offload import Offload, Steps
from torchferry.ir.nodes import Matmul
from torchferry.plan.plan import Plan
from torchferry.runtime.modules import CModule, c_files

MODULE = CModule("accelerate", c_files(Path(__file__).parent), needs=[MATMULS])
LEAST_SIDE = 16
LEAST_MULTIPLICATIONS = 1 << 18


def _objection(node: Matmul) -> str | None:
    """At the largest sizes. accelerate.c asks the same of each call."""
    if node.is_depthwise:
        return "a depthwise convolution is not a matmul"
    _, rows, columns = (size.most for size in node.matrices)
    depth = node.depth.most * node.taps
    if rows < LEAST_ROWS:
        return f"it has under {LEAST_ROWS} rows"
    if min(columns, depth) < LEAST_SIDE or rows * columns * depth < LEAST_MULTIPLICATIONS:
        return "it is too small"
    return None


def offload(plan: Plan, steps: Steps) -> Offload:
    limits = {"ROWS": LEAST_ROWS, "SIDE": LEAST_SIDE, "MULTIPLICATIONS": LEAST_MULTIPLICATIONS}
    header = "".join(f"#define TF_SGEMM_LEAST_{name} {least}\n" for name, least in limits.items())
    module = MODULE.plus({"accelerate_limits.h": header})
    return offload_matmuls(plan, steps, module, _objection, lambda _: "Accelerate cblas_sgemm")

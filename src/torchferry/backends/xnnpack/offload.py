"""Which matmuls it takes."""

from pathlib import Path

from torchferry.backends.matmul import MATMULS, offload_matmuls
from torchferry.codegen.offload import Offload, Steps
from torchferry.ir.nodes import Matmul
from torchferry.plan.plan import Plan
from torchferry.runtime.modules import CModule, c_files

MODULE = CModule("xnnpack", c_files(Path(__file__).parent), needs=[MATMULS])


def _objection(node: Matmul) -> str | None:
    if node.weights.value.data is None:
        return "its weights are not float32 constants"
    if not node.window and node.shape[0] != 1:
        return "it has a batch of weights"
    return None


def _operator(node: Matmul) -> str:
    if not node.window:
        return "XNNPACK fully connected"
    return "XNNPACK depthwise convolution" if node.is_depthwise else "XNNPACK convolution"


def offload(plan: Plan, steps: Steps) -> Offload:
    return offload_matmuls(plan, steps, MODULE, _objection, _operator)

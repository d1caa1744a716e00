"""What the back ends that run whole matmuls and convolutions in another library have in common."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from torchferry.codegen.calls import Call, matmul_structure
from torchferry.codegen.offload import Offload, Steps
from torchferry.codegen.steps import Step
from torchferry.ir.dtype import DType
from torchferry.ir.index import Symbol
from torchferry.ir.nodes import Matmul, Node
from torchferry.kernels import DRIVERS
from torchferry.kernels.microkernels import indented
from torchferry.plan.plan import Plan
from torchferry.runtime.modules import CModule, c_files

MATMULS = CModule("offloaded_matmul", c_files(Path(__file__).parent), needs=[DRIVERS])
AROUND_A_MATMUL = "it is a copy or a loop, not the layer's float32 matmul"
_MATMUL_OPERATOR = re.compile(r"aten\.(_?convolution|linear|matmul|(add|badd)?b?mm)\b")


def _merged_taps(node: Matmul) -> int:
    """A convolution over few channels has made one tap of each line of them."""
    is_plain = node.window and not node.is_depthwise and node.weights.shape[0] == 1
    return max(node.depth.most // max(node.input.shape[3].most, 1), 1) if is_plain else 1


def _why_not_a_matmul(node: Node) -> str:
    """Reports name a step by its operators, so a copy for a convolution reads as a convolution."""
    if not any(_MATMUL_OPERATOR.match(origin.operator) for origin in node.origins):
        return ""
    return "it is in float64" if node.outputs[0].dtype is DType.float64 else AROUND_A_MATMUL


def _describer(node: Matmul, symbols: Sequence[Symbol]) -> str:
    """A kernel with the same operands as the step's own, which hands the matmul over."""
    call = Call(symbols)
    call.functions.append("void tf_run_offered(tf_launch *launch, const tf_matmul *matmul);")
    return call.kernel("offered", matmul_structure(call, node), "").text


def offload_matmuls(
    plan: Plan,
    steps: Steps,
    module: CModule,
    objection: Callable[[Matmul], str | None],
    function: Callable[[Matmul], str],
) -> Offload:
    """Gives each float32 matmul to `function`, unless there is an `objection` to it."""
    slots: dict[object, int] = {}
    describers: dict[str, int] = {}
    first = 1 + max((step.kernel for own in steps.values() for step in own), default=-1)
    rows: dict[str, list[str]] = {method.graph.name: [] for method in plan.methods}
    marked: dict[str, list[Step]] = {name: [] for name in rows}
    for method in plan.methods:
        name = method.graph.name
        for step in steps[name]:
            node, row = step.node, "{0, 0, 0, 0}"
            if isinstance(node, Matmul):
                if why := "its weights are quantized" if node.quantization else objection(node):
                    step = replace(step, declined=why)
                else:
                    step = replace(step, offloaded=function(node))
                    layer = (method.places[node.weights.value], node.window, node.input.shape)
                    slot = slots.setdefault(layer, len(slots) + 1)
                    text = _describer(node, method.graph.symbols)
                    describer = describers.setdefault(text, first + len(describers))
                    row = f"{{{slot}, {int(node.is_depthwise)}, {_merged_taps(node)}, {describer}}}"
            elif node:
                step = replace(step, declined=_why_not_a_matmul(node))
            rows[name].append(row)
            marked[name].append(step)
    table = {"model_matmuls.c": _table(list(rows.values()), len(slots))}
    return Offload(marked, [module.plus(table)], list(describers))


def _table(methods: list[list[str]], slot_count: int) -> str:
    lines = ['#include "offloaded_matmul.h"']
    for number, rows in enumerate(methods):
        lines += [f"static const tf_matmul_step method{number}[] = {{"]
        lines += [*(f"{row}," for row in rows or ["{0, 0, 0, 0}"]), "};"]
    names = ", ".join(f"method{number}" for number in range(len(methods)))
    lines.append(f"const tf_matmul_step *const tf_matmul_steps[] = {{{names}}};")
    lines.append(f"const int32_t tf_matmul_slot_count = {slot_count};")
    return indented(lines)

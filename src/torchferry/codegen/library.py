"""All the C of one library: the runtime, the kernel library, and the model's own code."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torchferry import kernels, runtime
from torchferry.codegen import loops, tuned
from torchferry.codegen.kernel import NAME, Kernel
from torchferry.codegen.tables import Step, entry_unit, program_unit
from torchferry.ir import nodes
from torchferry.ir.index import Symbol
from torchferry.kernels.isa import ISAS, Isa
from torchferry.passes.plan import MethodPlan, Plan

_GENERATORS: dict[type[nodes.Node], Callable[[Any, Sequence[Symbol]], Kernel]] = {
    nodes.Map: loops.map_kernel,
    nodes.Reduce: loops.reduce_kernel,
    nodes.Scan: loops.scan_kernel,
    nodes.Assemble: loops.assemble_kernel,
    nodes.Check: loops.check_kernel,
    nodes.Product: tuned.product_kernel,
    nodes.Attention: tuned.attention_kernel,
    nodes.Softmax: tuned.rows_kernel,
    nodes.LayerNorm: tuned.rows_kernel,
}


@dataclass(frozen=True)
class Generated:
    sources: Mapping[str, str]
    steps: Mapping[str, Sequence[Step]]
    """By method."""
    kernel_count: int


def _steps(method: MethodPlan, numbers: dict[str, int]) -> list[Step]:
    """`numbers` collects the distinct kernels by their text."""
    steps = []
    for node in method.graph.nodes:
        kernel = _GENERATORS[type(node)](node, method.graph.sizes)
        places = tuple(method.places[value] for value in kernel.operands)
        failure = node.message if isinstance(node, nodes.Check) else None
        number = numbers.setdefault(kernel.text, len(numbers))
        steps.append(Step(number, places, kernel.kind, failure))
    for value, place in method.commits:
        number = numbers.setdefault(loops.commit_kernel(value), len(numbers))
        steps.append(Step(number, (method.places[value], place), "state update", None))
    return steps


def _kernels_header(texts: Sequence[str]) -> str:
    functions = (text.replace(NAME, f"kernel{number}") for number, text in enumerate(texts))
    names = "".join(f"    kernel{number},\n" for number in range(len(texts)))
    table = f"static const tf_kernel kernels[] = {{\n{names}    NULL,\n}};\n"
    return "\n".join(['#include "maths.h"\n', *functions, table])


def _variant_unit(isa: Isa) -> str:
    microkernels = f"tf_microkernels_{isa.name}"
    return isa.unit(
        '#include "model_kernels.h"\n'
        f"extern const tf_microkernels {microkernels};\n"
        f'const tf_variant tf_variant_{isa.name} = {{"{isa.name}", kernels, &{microkernels}}};\n'
    )


def generate(plan: Plan, name: str, description: str, embeds_weights: bool) -> Generated:
    """`description` is the JSON that the library hands out."""
    numbers: dict[str, int] = {}
    steps = {method.graph.name: _steps(method, numbers) for method in plan.methods}
    sources = {
        **runtime.c_sources(),
        **kernels.c_sources(),
        "model_kernels.h": _kernels_header(list(numbers)),
        **{f"model_{isa.name}.c": _variant_unit(isa) for isa in ISAS},
        "model_entry.c": entry_unit(name),
        "model_program.c": program_unit(plan, steps, name, description, embeds_weights),
    }
    return Generated(sources, steps, len(numbers))

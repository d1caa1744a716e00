"""All the C of one library: the runtime, the kernel library, and the model's own code."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from torchferry.codegen.kernel import ENTRY, NAME, TUNED
from torchferry.codegen.offload import Offloader, Steps
from torchferry.codegen.steps import steps_of
from torchferry.codegen.tables import entry_unit, program_unit
from torchferry.ir.nodes import chosen_kernels
from torchferry.kernels.library import KernelLibrary
from torchferry.plan.plan import Plan
from torchferry.runtime.extension import Extension
from torchferry.runtime.modules import CModule, collect


@dataclass(frozen=True)
class Generated:
    sources: Mapping[str, str]
    steps: Steps
    kernel_count: int


def _kernels_header(texts: Sequence[str], modules: Iterable[CModule]) -> str:
    """Each kernel is named for the instruction set that it is compiled for."""
    headers = ["maths.h", *sorted({module.header for module in modules} - {""})]
    lines, names = [f'#include "{name}"' for name in headers], []
    for number, text in enumerate(texts):
        name = f"kernel{number}"
        text = text.replace(ENTRY, f"TF_TARGET int TF_OF_ISA(tf_{name})(tf_launch *launch)")
        if TUNED in text:
            lines.append(text.replace(NAME, name))
            names.append(f"TF_OF_ISA(tf_{name})")
        else:
            names.append(f"TF_OF_LOOPS(tf_{name})")
            declared = f"int {names[-1]}(tf_launch *launch);"
            lines += ["#if TF_OWNS_LOOPS", text.replace(NAME, name), "#else", declared, "#endif"]
    table = ["static const tf_kernel kernels[] = {", *(f"    {it}," for it in (*names, "NULL"))]
    return "\n".join([*lines, *table, "};\n"])


def generate(
    plan: Plan,
    name: str,
    description: str,
    embeds_weights: bool,
    kernels: KernelLibrary,
    extensions: Sequence[Extension] = (),
    offloader: Offloader | None = None,
) -> Generated:
    """`description` is the JSON that the library hands out."""
    numbers: dict[str, int] = {}
    steps: Steps = {
        method.graph.name: steps_of(method, numbers, kernels) for method in plan.methods
    }
    offload = offloader(plan, steps) if offloader else None
    steps = offload.steps if offload else steps
    nodes = [step.node for own in steps.values() for step in own if step.node]
    called = {module: None for node in nodes for module in node.modules()}
    procedures = [one for extension in extensions for one in extension.procedures]
    generated = {
        "model_kernels.h": _kernels_header(
            [*numbers, *(offload.kernels if offload else ())], called
        ),
        "model_entry.c": entry_unit(name),
        "model_program.c": program_unit(
            plan, steps, name, description, embeds_weights, procedures, bool(offload), kernels.name
        ),
    }
    needs = [
        kernels.module(chosen_kernels(nodes)),
        *called,
        *(one.module for one in extensions),
        *(offload.modules if offload else ()),
    ]
    sources = collect(CModule("model", generated=generated, needs=needs))
    return Generated(sources, steps, len(numbers))

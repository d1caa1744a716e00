"""The kernel libraries: which kernels a program may use, and how a processor finds its own."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from torchferry.ir.kernel import Kernel, Specialization, Variants
from torchferry.ir.nodes import Node
from torchferry.kernels import (
    DRIVERS,
    attention,
    depthwise,
    kv_attention,
    matmul,
    normalization,
    reference,
    winograd,
)
from torchferry.kernels.isa import ISAS, NEON, NEON32, PORTABLE, Isa
from torchferry.kernels.microkernels import indented
from torchferry.runtime import CPU_DISPATCH
from torchferry.runtime.modules import CModule

Selector = Callable[[Node], Kernel | None]
"""Gives its kernel for a node that it suits."""

SELECTORS: tuple[Selector, ...] = (
    depthwise.select_chain,
    depthwise.select_sliding,
    depthwise.select_direct,
    winograd.select,
    matmul.select,
    attention.select,
    kv_attention.select,
    normalization.select,
)
"""The fastest first."""


@dataclass(frozen=True, kw_only=True)
class KernelLibrary:
    name: str
    """What a session reports to have run on."""
    adjective: str
    """As in "tuned matmul"."""
    selectors: Sequence[Selector] = SELECTORS
    implementation: Callable[[Kernel], Kernel | None]
    """The kernel as this library has it, if it does."""
    module: Callable[[Sequence[Kernel]], CModule]
    """For the chosen kernels: the units that compile model_kernels.h, and what defines cpu.h."""

    def without(self, *selectors: Selector) -> Self:
        return replace(self, selectors=[one for one in self.selectors if one not in selectors])

    def select(self, node: Node) -> Kernel | None:
        suitable = filter(None, (select(node) for select in self.selectors))
        return next(filter(None, map(self.implementation, suitable)), None)


def _variants_unit(isa: Isa, declared: Sequence[str], rows: Sequence[str]) -> str:
    lines = [
        f"#define TF_OWNS_LOOPS {int(not isa.loops_from)}",
        f"#define TF_OF_LOOPS(name) name##_{isa.loops_from or isa.name}",
        '#include "model_kernels.h"',
        *declared,
        f"const tf_variant tf_variants_{isa.name}[] = {{",
        *rows,
        "};",
    ]
    return isa.unit(indented(lines))


def _reported(name: str) -> str:
    return NEON.name if name == NEON32.name else name


def _tuned_unit(isa: Isa, variants: Variants | None) -> str:
    shared = f"kernels, &tf_microkernels_{isa.name}"
    declared = [f"extern const tf_microkernels tf_microkernels_{isa.name};"]
    if not variants:
        return _variants_unit(isa, declared, [f'{{"{_reported(isa.name)}", {shared}, NULL, 0}},'])
    rows = []
    for name, own_isa, feature in variants.rows:
        if own_isa in (isa.name, isa.loops_from):
            table = f"tf_{variants.family}_{name}"
            declared.append(f"extern const tf_{variants.family}_kernels {table};")
            rows.append(f'{{"{_reported(name)}", {shared}, &{table}, {feature}}},')
    return _variants_unit(isa, declared, rows)


def _specialized_units(kernels: Sequence[Kernel]) -> dict[str, str]:
    """One for each module and instruction set, since every unit costs a run of the compiler."""
    by_module: defaultdict[str, set[Specialization]] = defaultdict(set)
    for kernel in kernels:
        if kernel.specialization:
            by_module[kernel.module.name].add(kernel.specialization)
    units: dict[str, str] = {}
    for name, own in by_module.items():
        includes = sorted({f'#include "{one.header}"\n' for one in own})
        functions = (f"TF_TARGET {one.prototype} {{\n    {one.body}\n}}\n" for one in sorted(own))
        text = "".join((*includes, *functions))
        units |= {f"{name}_{isa.name}.c": isa.vector_unit(text) for isa in ISAS}
    return units


def _tuned_module(kernels: Sequence[Kernel]) -> CModule:
    families = {one.variants.family: one.variants for one in kernels if one.variants}
    assert len(families) <= 1, "a tf_variant has room for one family"
    variants = next(iter(families.values()), None)
    units = {f"model_{isa.name}.c": _tuned_unit(isa, variants) for isa in ISAS}
    return DRIVERS.plus(units | _specialized_units(kernels), needs=[CPU_DISPATCH])


def _reference_module(_kernels: Sequence[Kernel]) -> CModule:
    everywhere = replace(PORTABLE, name="reference", condition="1")
    unit = _variants_unit(everywhere, [], [f'{{"{PORTABLE.name}", kernels, NULL, NULL, 0}},'])
    return reference.MODULE.plus({"model_reference.c": unit})


TUNED = KernelLibrary(
    name="cpu", adjective="tuned", implementation=lambda kernel: kernel, module=_tuned_module
)
REFERENCE = KernelLibrary(
    name="reference",
    adjective="plain",
    implementation=lambda it: replace(it, module=it.reference) if it.reference else None,
    module=_reference_module,
)

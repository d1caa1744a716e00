"""The two kernel libraries that a model's kernels can call: the tuned one and the reference."""

from collections.abc import Sequence
from dataclasses import replace

from torchferry import kernels
from torchferry.ir.kv_attention import CachedAttention
from torchferry.ir.nodes import Chain, Node, Product
from torchferry.kernels import depthwise, kv_attention, reference, winograd
from torchferry.kernels.isa import ISAS, NEON, NEON32, PORTABLE, Isa
from torchferry.kernels.microkernels import indented
from torchferry.quant import kernels_of
from torchferry.quant.format import Kernels
from torchferry.runtime import CPU_DISPATCH
from torchferry.runtime.modules import CModule

_EVERYWHERE = replace(PORTABLE, name="reference", condition="1")


def _products(nodes: Sequence[Node]) -> list[Product]:
    middles = (node.depthwise if isinstance(node, Chain) else node for node in nodes)
    return [node for node in middles if isinstance(node, Product)]


def _has_cache(nodes: Sequence[Node]) -> bool:
    return any(isinstance(node, CachedAttention) for node in nodes)


def _quantized(products: Sequence[Product]) -> Kernels | None:
    used = (kernels_of(node.quantization.format) for node in products if node.quantization)
    families = {kernels.family: kernels for kernels in used}
    assert len(families) <= 1, "a variant has room for one family of quantized kernels"
    return next(iter(families.values()), None)


def _reported(name: str) -> str:
    return NEON.name if name == NEON32.name else name


def _variant_unit(isa: Isa, quantized: Kernels | None, declared: list[str], rows: list[str]) -> str:
    lines = [
        f"#define TF_OWNS_LOOPS {int(not isa.loops_from)}",
        f"#define TF_OF_LOOPS(name) name##_{isa.loops_from or isa.name}",
        *([f'#include "{quantized.family}.h"'] if quantized else []),
        *declared,
        '#include "model_kernels.h"',
        f"const tf_variant tf_variants_{isa.name}[] = {{",
        *rows,
        "};",
    ]
    return isa.unit(indented(lines))


def _tuned_unit(isa: Isa, quantized: Kernels | None) -> str:
    shared = f"kernels, &tf_microkernels_{isa.name}"
    declared = [f"extern const tf_microkernels tf_microkernels_{isa.name};"]
    rows = [f'{{"{_reported(isa.name)}", {shared}, NULL, 0}},']
    if quantized:
        family = quantized.family
        ways = [way for way in quantized.variants if way.isa.name in (isa.name, isa.loops_from)]
        declared += (f"extern const tf_{family}_kernels tf_{family}_{way.name};" for way in ways)
        rows = [
            f'{{"{_reported(way.name)}", {shared}, &tf_{family}_{way.name}, {way.feature}}},'
            for way in ways
        ]
    return _variant_unit(isa, quantized, declared, rows)


def tuned_set(nodes: Sequence[Node]) -> CModule:
    products = _products(nodes)
    quantized, slides = _quantized(products), set(filter(None, map(depthwise.slide_for, products)))
    needs = [
        kernels.DRIVERS,
        CPU_DISPATCH,
        *([quantized.tuned] if quantized else []),
        *[kv_attention.MODULE] * _has_cache(nodes),
        *[winograd.MODULE] * any(node.is_winograd for node in products),
        *([depthwise.module(slides)] if slides else []),
    ]
    units = {f"model_{isa.name}.c": _tuned_unit(isa, quantized) for isa in ISAS}
    return CModule("variants", generated=units, needs=needs)


def reference_set(nodes: Sequence[Node]) -> CModule:
    quantized = _quantized(_products(nodes))
    row = f'{{"{PORTABLE.name}", kernels, NULL, NULL, 0}},'
    needs = [
        reference.MODULE,
        *([quantized.reference] if quantized else []),
        *[reference.KV_ATTENTION] * _has_cache(nodes),
    ]
    units = {"model_reference.c": _variant_unit(_EVERYWHERE, quantized, [], [row])}
    return CModule("variants", generated=units, needs=needs)

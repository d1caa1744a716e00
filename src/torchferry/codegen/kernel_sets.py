"""The two kernel libraries that a model's kernels can call: the tuned one and the reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from torchferry import kernels
from torchferry.ir.kv_attention import CachedAttention
from torchferry.ir.nodes import Chain, Node, Product
from torchferry.kernels import depthwise, kv_attention, reference, winograd
from torchferry.kernels.isa import ISAS, NEON, NEON32, PORTABLE, Isa
from torchferry.kernels.microkernels import indented
from torchferry.quant import blockwise, int8
from torchferry.quant.int8.dots import DOTS, Dot

_FAMILIES: Mapping[str, Sequence[Dot | blockwise.Multiplier]] = {
    "int8": DOTS,
    "blockwise": blockwise.MULTIPLIERS,
}
_EVERYWHERE = replace(PORTABLE, name="reference", condition="1")


@dataclass(frozen=True)
class KernelSet:
    sources: Mapping[str, str]
    """With the units that compile model_kernels.h."""
    headers: Sequence[str]
    """What model_kernels.h must include."""


def _products(nodes: Sequence[Node]) -> list[Product]:
    middles = (node.depthwise if isinstance(node, Chain) else node for node in nodes)
    return [node for node in middles if isinstance(node, Product)]


def _has_cache(nodes: Sequence[Node]) -> bool:
    return any(isinstance(node, CachedAttention) for node in nodes)


def _family(products: Sequence[Product]) -> str | None:
    """Of quantized kernels. A library has one at most."""
    if any(node.blockwise for node in products):
        return "blockwise"
    return "int8" if any(node.records for node in products) else None


def _family_sources(family: str | None) -> dict[str, str]:
    return {"int8": int8, "blockwise": blockwise}[family].c_sources() if family else {}


def _reported(name: str) -> str:
    return NEON.name if name == NEON32.name else name


def _variant_unit(isa: Isa, family: str | None, declared: list[str], rows: list[str]) -> str:
    lines = [
        f"#define TF_OWNS_LOOPS {int(not isa.loops_from)}",
        f"#define TF_OF_LOOPS(name) name##_{isa.loops_from or isa.name}",
        *[f'#include "{family}.h"'] * bool(family),
        *declared,
        '#include "model_kernels.h"',
        f"const tf_variant tf_variants_{isa.name}[] = {{",
        *rows,
        "};",
    ]
    return isa.unit(indented(lines))


def _tuned_unit(isa: Isa, family: str | None) -> str:
    shared = f"kernels, &tf_microkernels_{isa.name}"
    declared = [f"extern const tf_microkernels tf_microkernels_{isa.name};"]
    rows = [f'{{"{_reported(isa.name)}", {shared}, NULL, 0}},']
    if family:
        ways = [way for way in _FAMILIES[family] if way.isa.name in (isa.name, isa.loops_from)]
        declared += (f"extern const tf_{family}_kernels tf_{family}_{way.name};" for way in ways)
        rows = [
            f'{{"{_reported(way.name)}", {shared}, &tf_{family}_{way.name}, {way.feature}}},'
            for way in ways
        ]
    return _variant_unit(isa, family, declared, rows)


def tuned_set(nodes: Sequence[Node]) -> KernelSet:
    products = _products(nodes)
    family, slides = _family(products), set(filter(None, map(depthwise.slide_for, products)))
    sources = {
        **kernels.c_sources(),
        **_family_sources(family),
        **(kv_attention.c_sources() if _has_cache(nodes) else {}),
        **(winograd.c_sources() if any(node.is_winograd for node in products) else {}),
        **(depthwise.c_sources(slides) if slides else {}),
        **{f"model_{isa.name}.c": _tuned_unit(isa, family) for isa in ISAS},
    }
    return KernelSet(sources, sorted(sources.keys() & {"decoding.h", "sliding.h", "winograd.h"}))


def reference_set(nodes: Sequence[Node]) -> KernelSet:
    family, has_cache = _family(_products(nodes)), _has_cache(nodes)
    row = f'{{"{PORTABLE.name}", kernels, NULL, NULL, 0}},'
    sources = {
        **({f"{family}.h": _family_sources(family)[f"{family}.h"]} if family else {}),
        **reference.c_sources(family, has_cache),
        "model_reference.c": _variant_unit(_EVERYWHERE, family, [], [row]),
    }
    return KernelSet(sources, ["decoding.h"] * has_cache)

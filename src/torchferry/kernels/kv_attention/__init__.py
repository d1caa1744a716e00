"""Attention over a KV cache. Only a language model's library gets these files."""

from pathlib import Path

from torchferry import kernels
from torchferry.ir.kernel import Kernel
from torchferry.ir.kv_attention import DEPTH_MULTIPLE, STRIP, CachedAttention
from torchferry.ir.nodes import Node
from torchferry.kernels import reference
from torchferry.kernels.isa import ISAS
from torchferry.kernels.tiling import BLOCK_QUERIES
from torchferry.runtime import HALVES
from torchferry.runtime.modules import CModule, c_files

_FOLDER = Path(__file__).parent
_SIZES = f"#define TF_STRIP {STRIP}\n#define TF_DEPTH_MULTIPLE {DEPTH_MULTIPLE}\n"
_UNIT = '#define MOST_ROWS {}\n#include "kv_attention_lanes.h"\n'

INTERFACE = CModule(
    "kv_attention_interface",
    [_FOLDER / "kv_attention.h"],
    {"kv_attention_sizes.h": _SIZES},
    needs=[kernels.INTERFACE, HALVES],
)
MODULE = CModule(
    "kv_attention",
    c_files(_FOLDER, without=["kv_attention.h", "reference_kv_attention.c"]),
    {f"kv_attention_{isa.name}.c": isa.vector_unit(_UNIT.format(isa.matmul_rows)) for isa in ISAS},
    needs=[INTERFACE, kernels.DRIVERS],
    header="kv_attention.h",
)
REFERENCE = CModule(
    "reference_kv_attention",
    [_FOLDER / "reference_kv_attention.c"],
    needs=[INTERFACE, reference.MODULE],
    header="kv_attention.h",
)


def _scratch_bytes(node: CachedAttention) -> int:
    """As the C lays it out: a block's queries, sums and scores, and a widened strip."""
    depth, padded = node.key_cache.shape[2].most, node.value_cache.shape[2].most
    seen = node.window + BLOCK_QUERIES + 3 * STRIP
    return 4 * (BLOCK_QUERIES * (depth + padded + seen) + STRIP * max(depth, padded))


def select(node: Node) -> Kernel | None:
    if not isinstance(node, CachedAttention):
        return None
    return Kernel(
        "attention over a cache",
        "cached_attention",
        MODULE,
        REFERENCE,
        arguments=["&TF_OF_ISA(tf_kv_kernels)"],
        scratch_bytes=_scratch_bytes(node),
    )

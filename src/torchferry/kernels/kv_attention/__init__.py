"""Attention over a cache of keys and values. Only a language model's library gets these files."""

from pathlib import Path

from torchferry import kernels
from torchferry.ir.kv_attention import DEPTH_MULTIPLE, STRIP, CachedAttention
from torchferry.kernels.isa import ISAS
from torchferry.kernels.tiling import BLOCK_QUERIES
from torchferry.runtime import HALVES
from torchferry.runtime.modules import CModule, c_files

_FOLDER = Path(__file__).parent
_SIZES = f"#define TF_STRIP {STRIP}\n#define TF_DEPTH_MULTIPLE {DEPTH_MULTIPLE}\n"
_UNIT = '#define MOST_ROWS {}\n#include "decoding_lanes.h"\n'

INTERFACE = CModule(
    "kv_attention_interface",
    [_FOLDER / "decoding.h"],
    {"decoding_sizes.h": _SIZES},
    needs=[kernels.INTERFACE, HALVES],
    header="decoding.h",
)
MODULE = CModule(
    "kv_attention",
    c_files(_FOLDER, without=["decoding.h"]),
    {f"decoding_{isa.name}.c": isa.vector_unit(_UNIT.format(isa.product_rows)) for isa in ISAS},
    needs=[INTERFACE, kernels.DRIVERS],
    header="decoding.h",
)


def scratch_bytes(node: CachedAttention) -> int:
    """As decoding_lanes.h lays it out: a block's queries, sums and scores, and a widened strip."""
    depth, padded = node.key_cache.shape[2].most, node.value_cache.shape[2].most
    seen = node.window + BLOCK_QUERIES + 3 * STRIP
    return 4 * (BLOCK_QUERIES * (depth + padded + seen) + STRIP * max(depth, padded))

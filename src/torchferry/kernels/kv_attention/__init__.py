"""Attention over a cache of keys and values. Only a language model's library gets these files."""

from pathlib import Path

from torchferry.ir.kv_attention import DEPTH_MULTIPLE, STRIP, CachedAttention
from torchferry.kernels import routines
from torchferry.kernels.isa import ISAS
from torchferry.kernels.tiling import BLOCK_QUERIES
from torchferry.runtime.extension import sources_in

_FOLDER = Path(__file__).parent


def scratch_bytes(node: CachedAttention) -> int:
    """As decoding_lanes.h lays it out: a block's queries, sums and scores, and a widened strip."""
    depth, padded = node.key_cache.shape[2].most, node.value_cache.shape[2].most
    seen = node.window + BLOCK_QUERIES + 3 * STRIP
    return 4 * (BLOCK_QUERIES * (depth + padded + seen) + STRIP * max(depth, padded))


def c_headers() -> dict[str, str]:
    """What any implementation of decoding.h needs."""
    sizes = f"#define TF_STRIP {STRIP}\n#define TF_DEPTH_MULTIPLE {DEPTH_MULTIPLE}\n"
    return {
        **routines.sources_for("tf_to_float16("),
        "decoding.h": (_FOLDER / "decoding.h").read_text("utf-8"),
        "decoding_sizes.h": sizes,
    }


def c_sources() -> dict[str, str]:
    body = '#define MOST_ROWS {}\n#include "decoding_lanes.h"\n'
    return {
        **c_headers(),
        **sources_in(_FOLDER),
        **{
            f"decoding_{isa.name}.c": isa.vector_unit(body.format(isa.product_rows)) for isa in ISAS
        },
    }

"""The kernel library once more, in plain loops that sum in double precision.

It takes the same structures and packed weights as the tuned one, and shares no arithmetic with it.
"""

from pathlib import Path

from torchferry import kernels
from torchferry.kernels import kv_attention, tiling

_FOLDER = Path(__file__).parent


def c_sources(family: str | None, has_cache: bool) -> dict[str, str]:
    """`family` is that of the quantized products. Its cpu.c takes the place of the runtime's."""
    own = ["cpu.c", "reference.h", "reference_product.c", "reference_rows.c"]
    own += [f"reference_{family}.c"] * bool(family) + ["reference_decoding.c"] * has_cache
    return {
        "kernels.h": (kernels.C_FOLDER / "kernels.h").read_text("utf-8"),
        "tiling.h": tiling.header(),
        **(kv_attention.c_headers() if has_cache else {}),
        **{name: (_FOLDER / name).read_text("utf-8") for name in own},
    }

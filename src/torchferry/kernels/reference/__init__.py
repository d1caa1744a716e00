"""The kernel library once more, in plain loops that sum in double precision.

It takes the same structures and packed weights as the tuned one, and shares no arithmetic with it.
"""

from pathlib import Path

from torchferry import kernels
from torchferry.kernels import kv_attention
from torchferry.runtime.modules import CModule, c_files

_FOLDER = Path(__file__).parent

MODULE = CModule(
    "reference", c_files(_FOLDER, without=["reference_decoding.c"]), needs=[kernels.INTERFACE]
)
"""It has a cpu.c of its own, since one variant serves every processor."""
KV_ATTENTION = CModule(
    "reference_kv_attention",
    [_FOLDER / "reference_decoding.c"],
    needs=[MODULE, kv_attention.INTERFACE],
    header="decoding.h",
)

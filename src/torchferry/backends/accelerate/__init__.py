"""Large matmuls, and the convolutions that reduce to them, in the system's `cblas_sgemm`."""

from torchferry.backends.backend import Backend, deferred, kernel_library
from torchferry.targets.target import framework

LEAST_ROWS = 32
"""The weights are unpacked on every call, which only pays if many rows use them."""

BACKEND = Backend(
    name="accelerate",
    title="Accelerate",
    runs="large matmuls and convolutions",
    evidence="with OpenBLAS for it",
    readme="On iOS and macOS, this build runs large matmuls and convolutions in Accelerate.",
    systems=("ios", "macos"),
    kernels=kernel_library("TUNED", without=["depthwise:select_chain"]),
    offloader=deferred("torchferry.backends.accelerate.offload:offload"),
    least_rows=LEAST_ROWS,
    is_on_the_cores=False,
    imports=lambda target: {framework(target, "Accelerate"): ("cblas_sgemm",)},
    stand_in=deferred("torchferry.backends.accelerate.stand_in:OpenBlas"),
)

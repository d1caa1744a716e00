"""Convolutions and linear layers in an XNNPACK library, which a session loads when it opens."""

from torchferry.backends.backend import Backend, deferred, kernel_library

BACKEND = Backend(
    name="xnnpack",
    title="XNNPACK",
    runs="convolutions and linear layers",
    evidence="run natively, on linux-x86_64",
    readme="This build runs convolutions and linear layers in XNNPACK, "
    "**which is not part of the package**.",
    kernels=kernel_library("TUNED", without=["depthwise:select_chain"]),
    offloader=deferred("torchferry.backends.xnnpack.offload:offload"),
    imports=lambda target: target.libc.loader_imports,
    library_variable="TORCHFERRY_XNNPACK",
)

"""The back ends that a library can be built with."""

from torchferry.backends import accelerate, metal, xnnpack
from torchferry.backends.backend import Backend, kernel_library

__all__ = ["BACKENDS", "Backend", "taking_a_library"]

_ROWS = (
    Backend(name="cpu", runs="our tuned kernels; the default", runs_samplers=True),
    Backend(
        name="reference",
        runs="plain C, for telling a kernel's fault",
        readme="This build runs the `reference` back end: plain C with no tuned kernels, for "
        "checking and not for speed.",
        kernels=kernel_library("REFERENCE"),
        runs_samplers=True,
    ),
    accelerate.BACKEND,
    xnnpack.BACKEND,
    metal.BACKEND,
)
BACKENDS = {backend.name: backend for backend in _ROWS}


def taking_a_library() -> list[Backend]:
    return [backend for backend in BACKENDS.values() if backend.takes_library]

"""The back ends that a library can be built with."""

from torchferry.backends import accelerate, xnnpack
from torchferry.backends.accelerate.stand_in import OpenBlas
from torchferry.backends.backend import Backend
from torchferry.backends.metal import offloading as metal
from torchferry.emulate.metal import Simulation
from torchferry.passes import Tuning
from torchferry.targets import framework, loader_imports

_ROWS = (
    Backend(name="cpu"),
    Backend(name="reference", tuning=Tuning(winograd=False, chains=False), is_reference=True),
    Backend(
        name="accelerate",
        systems=("ios", "macos"),
        tuning=Tuning(chains=False),
        offloader=accelerate.offload,
        least_rows=accelerate.LEAST_ROWS,
        imports=lambda target: {framework(target, "Accelerate"): ("cblas_sgemm",)},
        stand_in=lambda _: OpenBlas(),
    ),
    Backend(
        name="xnnpack",
        tuning=Tuning(chains=False),
        offloader=xnnpack.offload,
        imports=loader_imports,
    ),
    Backend(
        name="metal",
        systems=("ios", "macos"),
        tuning=Tuning(winograd=False, chains=False),
        offloader=metal.offload,
        imports=metal.imports,
        stand_in=Simulation,
    ),
)
BACKENDS = {backend.name: backend for backend in _ROWS}

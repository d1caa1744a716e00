"""What the Metal back end adds to a library."""

from pathlib import Path

from torchferry.backends.gpu.offload import GPU, offload_to_gpu
from torchferry.backends.metal.shaders import shaders_for
from torchferry.backends.metal.shaders.function import source
from torchferry.codegen.offload import Offload, Steps
from torchferry.plan.plan import Plan
from torchferry.runtime.modules import CModule, c_files

MODULE = CModule("metal", c_files(Path(__file__).parent / "c"), needs=[GPU])


def offload(plan: Plan, steps: Steps) -> Offload:
    return offload_to_gpu(
        plan,
        steps,
        shaders_for=shaders_for,
        source=source,
        device=MODULE,
        platforms="defined(__APPLE__)",
    )

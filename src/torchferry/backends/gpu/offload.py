"""From a plan to all the C that runs it on a GPU."""

from collections.abc import Callable, Sequence
from pathlib import Path

from torchferry.backends.gpu.partition import assign
from torchferry.backends.gpu.self_test import choose_trials
from torchferry.backends.gpu.shader import ShaderMaker
from torchferry.backends.gpu.tables import tables_unit
from torchferry.codegen.offload import Offload, Steps
from torchferry.plan.plan import Plan
from torchferry.runtime import HALVES, RUNTIME
from torchferry.runtime.modules import CModule, c_files

GPU = CModule("gpu", c_files(Path(__file__).parent / "c"), needs=[RUNTIME, HALVES])


def offload_to_gpu(
    plan: Plan,
    steps: Steps,
    *,
    shaders_for: ShaderMaker,
    source: Callable[[Sequence[str]], str],
    device: CModule,
    platforms: str,
) -> Offload:
    """`source` joins shaders' texts as kernel0, kernel1 and so on, and adds copy_word.

    `device` defines c/gpu_device.h and `tf_the_backend`. `platforms` is the C preprocessor's test
    for those that have this GPU API.
    """
    tasks = [
        [assign(step, method, plan.buffer_limit, shaders_for) for step in steps[method.graph.name]]
        for method in plan.methods
    ]
    tasks, trials = choose_trials(plan, tasks)
    generated = {
        "gpu_platform.h": f"#if {platforms}\n#define TF_HAS_GPU\n#endif\n",
        "model_gpu.c": tables_unit(plan, tasks, trials, source),
    }
    marked = {
        method.graph.name: [task.marked_step for task in own]
        for method, own in zip(plan.methods, tasks, strict=True)
    }
    return Offload(marked, [device.plus(generated)])

"""What the Metal back end adds to a library."""

from dataclasses import replace
from pathlib import Path

from torchferry.backends.metal.assigning import Task, assign
from torchferry.backends.metal.tables import tables_unit
from torchferry.backends.metal.trials import choose_trials
from torchferry.codegen.offload import Offload, Steps
from torchferry.codegen.steps import Step
from torchferry.plan.plan import Plan
from torchferry.runtime import HALVES, RUNTIME
from torchferry.runtime.modules import CModule, c_files
from torchferry.targets import Imports, Target, framework

MODULE = CModule("metal", c_files(Path(__file__).parent / "c"), needs=[RUNTIME, HALVES])
_OBJC = (
    *("objc_getClass", "objc_msgSend", "sel_registerName"),
    *("objc_autoreleasePoolPush", "objc_autoreleasePoolPop"),
)


def imports(target: Target) -> Imports:
    devices = ("MTLCreateSystemDefaultDevice", *["MTLCopyAllDevices"] * (target.os == "macos"))
    return {framework(target, "Metal"): devices, "/usr/lib/libobjc.A.dylib": _OBJC}


def _reported(task: Task) -> Step:
    if task.declined:
        return replace(task.step, declined=task.declined)
    return replace(task.step, offloaded=task.kind)


def offload(plan: Plan, steps: Steps) -> Offload:
    tasks = [assign(plan, method, steps[method.graph.name]) for method in plan.methods]
    tasks, trials = choose_trials(plan, tasks)
    module = MODULE.plus({"model_metal.c": tables_unit(plan, tasks, trials)})
    reported = {
        method.graph.name: [_reported(task) for task in own]
        for method, own in zip(plan.methods, tasks, strict=True)
    }
    return Offload(reported, [module])

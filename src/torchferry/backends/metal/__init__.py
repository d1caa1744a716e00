"""Runs steps on the GPU of an Apple device."""

from torchferry.backends.backend import Backend, deferred, kernel_library
from torchferry.targets import Target
from torchferry.targets.target import Imports, framework

_OBJC = (
    *("objc_getClass", "objc_msgSend", "sel_registerName"),
    *("objc_autoreleasePoolPush", "objc_autoreleasePoolPop"),
)


def _imports(target: Target) -> Imports:
    devices = ("MTLCreateSystemDefaultDevice", *["MTLCopyAllDevices"] * (target.os == "macos"))
    return {framework(target, "Metal"): devices, "/usr/lib/libobjc.A.dylib": _OBJC}


BACKEND = Backend(
    name="metal",
    title="Metal",
    runs="the model, on the GPU",
    evidence="on a simulated GPU",
    readme="On iOS and macOS, this build runs on the GPU, through Metal.",
    systems=("ios", "macos"),
    kernels=kernel_library("TUNED", without=["depthwise:select_chain", "winograd:select"]),
    offloader=deferred("torchferry.backends.metal.offload:offload"),
    is_on_the_cores=False,
    imports=_imports,
    stand_in=deferred("torchferry.emulate.metal:Simulation"),
)

"""The back end's part in `verify`: how the target's session opens, and whether it did its work."""

from typing import Any

from torchferry import emulate
from torchferry.artifact import backend_choice, options, placement
from torchferry.artifact.artifact import Artifact
from torchferry.backends import BACKENDS
from torchferry.bindings.python.fallback import warn_of_fallback
from torchferry.check.report import Checked, Report
from torchferry.errors import BackendError, UsageError
from torchferry.targets import Target


def run_options(
    compiled: str,
    target: Target,
    backend: str | None,
    library: backend_choice.LibraryPath,
    device: object,
) -> dict[str, Any]:
    """Those of `verify`, checked."""
    row = BACKENDS[compiled]
    options.check_choice("backend", backend, (None, compiled, *["cpu"] * bool(row.offloader)))
    stand_in = row.stand_in_on(target, device)
    if device is not None and not (stand_in and stand_in.simulates_gpu):
        raise UsageError(
            "device describes the simulated GPU, which serves a GPU back end on a target that has "
            f"it, but for this machine; here it is {compiled} on {target.name}"
        )
    path = backend_choice.checked_library(compiled, library)
    given = {"backend": backend, "backend_library": path, "device": device}
    return {key: value for key, value in given.items() if value is not None}


def report(
    artifact: Artifact, runner: emulate.Runner, checked: Checked, allows_fallback: bool
) -> Report:
    compiled, target, result = artifact.options.backend, runner.target, checked.result
    is_there = BACKENDS[compiled].is_on(target)
    if result.notice and is_there and not allows_fallback:
        raise BackendError(
            f"on {target.name}: {result.notice}\n"
            f"The answers were right, but {compiled} should have given them."
        )
    is_off = result.backend != compiled
    excuse = "fallback" if result.notice else "switched off" if is_off else ""
    facts = {name: method.steps for name, method in artifact.facts.items()}
    steps = placement.recorded(facts, compiled, result.runners_after, excuse)
    has_run = any(step.backend == compiled for step in steps)
    stand_in = BACKENDS[compiled].stand_in_on(target) if has_run or result.notice else None
    # Of a model with no step for it, `compile` has warned already.
    if not (is_off or has_run) and any(s.offloaded for each in facts.values() for s in each):
        warn_of_fallback(
            f"on {target.name}, {compiled} ran no step for these inputs: "
            "only the CPU kernels were checked"
        )
    return Report(
        target=target.name,
        how=runner.how,
        isa=result.isa,
        error=checked.error,
        quantize=artifact.options.quantize,
        backend=result.backend,
        compiled_backend=compiled,
        notice=result.notice,
        steps=steps,
        stand_in=stand_in.caveat if stand_in else None,
        usage=result.usage if stand_in else None,
        tokens=checked.tokens,
        losses=checked.losses,
    )

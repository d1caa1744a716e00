"""From a model, a loss and an optimiser to a library that trains."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch

from torchferry import emulate
from torchferry.artifact import backend_choice, describe, options
from torchferry.artifact.artifact import Progress, Settings, Translation, optimized, silence
from torchferry.artifact.session import seeded
from torchferry.capture.captured import Captured
from torchferry.capture.compat import torch_lock
from torchferry.capture.export import Method
from torchferry.check.eager import Oracle
from torchferry.check.labels import as_labels, check_count
from torchferry.check.probes import example_sizes, probes
from torchferry.errors import InputError, MismatchError, UnsupportedError, UsageError
from torchferry.halves import as_array
from torchferry.ir.graph import Graph
from torchferry.lower import DECOMPOSITIONS
from torchferry.lower.operators.backward import FOR_TRAINING
from torchferry.programs.training import procedures
from torchferry.programs.training.capture.methods import capture_controls, capture_forward
from torchferry.programs.training.capture.step import capture_step
from torchferry.programs.training.capture.trainee import RATES, Trainee
from torchferry.programs.training.check import StepOracle
from torchferry.programs.training.checkpoint_layout import VERSION, Layout
from torchferry.programs.training.session import TrainingLibrary


def _check_steps(library: TrainingLibrary, steps: StepOracle, oracle: Oracle, graph: Graph) -> None:
    def compare(calls: Sequence[emulate.Call], context: str) -> None:
        with seeded(library.session()) as session:
            outputs = (session.run_flat(call.method, call.inputs) for call in calls)
            steps.compare(calls, outputs, context)

    try:
        compare(steps.example_calls(), "on the examples")
    except InputError as error:
        raise UsageError(f"a step on the examples fails: {error}") from None
    step = oracle.methods["step"]
    first = [emulate.Call("step", list(map(as_array, step.examples)))] * bool(step.caches)
    # A step's leeway is for rounding at the examples' scale.
    for probe in (one for one in probes(step, graph) if not one.is_loud):
        for tensors in probe.calls:
            call = emulate.Call("step", list(map(as_array, tensors)))
            try:
                compare(steps.watched([*first, call]), probe.context)
                break
            except InputError:
                continue  # such as an empty batch, which has no loss
            except (MismatchError, UsageError) as error:
                if probe.small:
                    advice = "The step may treat a size of 0 or 1 specially; give the Dim min=2."
                    raise MismatchError(f"{error}\n{advice}") from None
                if isinstance(error, MismatchError):
                    raise


def _assemble(
    trainee: Trainee, captured: Sequence[Captured], settings: Settings, progress: Progress | None
) -> TrainingLibrary:
    say, (forward, step, *controls) = progress or silence, captured
    say("Lowering and fusing operators")
    program = optimized([method.aten for method in captured], backend=settings.backend)
    layout = Layout(trainee, program.initial_state)
    facts = {
        "optimizer": trainee.optimizer_name,
        "groups": len(trainee.state[RATES]),
        "parameters": [name for name in trainee.rules if name in step.aten.updates],
        "checkpoint": {"version": VERSION, "bytes": layout.bytes},
    }
    settings = replace(
        settings,
        example_shapes={one.aten.name: [x.shape for x in one.examples] for one in captured},
        extensions=[procedures.extension(layout.table(), {"training": facts})],
    )
    translation = Translation(replace(program, initial_state=layout.state), settings, say)

    say("Running eager PyTorch")
    oracle = Oracle([forward, step], settings, say)
    steps = StepOracle(trainee, layout, oracle)
    once, per_step = (
        describe.flops(graph, example_sizes(method, graph))
        for method, graph in zip((forward, step), program.methods, strict=False)
    )
    library = TrainingLibrary(translation, oracle, once + 2 * per_step, progress, steps, controls)
    with seeded(library.session()) as session:
        say("Checking against eager")
        _check_steps(library, steps, oracle, program.methods[1])
        Oracle([forward], settings, say).check(session, program.methods[:1])
    backend_choice.announce(settings.backend, translation.facts.values())
    return library


@torch_lock()
def compile_training(
    model: torch.nn.Module,
    loss_fn: Callable[[Any, Any], torch.Tensor],
    optimizer: torch.optim.Optimizer,
    args: tuple[Any, Any],
    name: str = "model",
    *,
    dynamic_shapes: Any = None,
    backend: str = "cpu",
    backend_library: backend_choice.LibraryPath = None,
    weights: str | None = None,
    labels: Iterable[str] = (),
    description: str = "",
    progress: Progress | None = None,
) -> TrainingLibrary:
    """Compile `loss_fn(model(inputs), targets)`, its backward pass and the optimiser's update into
    one step, and check that against eager. The model and the optimiser are left as they are.

    `args` is an example of `(inputs, targets)`; `inputs` is a tensor, or a tuple or dict of the
    model's arguments. `dynamic_shapes` is laid out like `args`. The rest is as in `compile`.
    """
    options.check_name("the model name", name)
    options.check_choice("weights", weights, (None, "embedded", "file"))
    if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise UsageError(f"the model must be an eager torch.nn.Module, not {type(model).__name__}")
    if not callable(loss_fn) or isinstance(loss_fn, type):
        raise UsageError(f"loss_fn must be a function of (outputs, targets), not {loss_fn!r}")
    if not isinstance(args, tuple | list) or len(args) != 2:
        raise UsageError("give the examples as a pair: (inputs, targets)")
    path = backend_choice.check(backend, backend_library)
    settings = Settings(
        name,
        str(description),
        as_labels(labels),
        weights,
        backend=backend,
        backend_library=path,
    )

    (progress or silence)("Tracing the step")
    trainee, call = Trainee(model, loss_fn, optimizer), Method(tuple(args), None, dynamic_shapes)
    step = capture_step(trainee, call, DECOMPOSITIONS | FOR_TRAINING)
    others = [step, *capture_controls(trainee, DECOMPOSITIONS)]
    forward = capture_forward(trainee, step, call, DECOMPOSITIONS, any_batch=True)
    check_count(settings.labels, [forward.aten])
    try:
        return _assemble(trainee, [forward, *others], settings, progress)
    except (MismatchError, UnsupportedError) as error:
        # Nobody asked for a batch of any size, so a model that has none must not be refused.
        is_about_batch = isinstance(error, UnsupportedError) or str(error).startswith("at batch")
        if dynamic_shapes is not None or not forward.aten.sizes or not is_about_batch:
            raise
    forward = capture_forward(trainee, step, call, DECOMPOSITIONS, any_batch=False)
    return _assemble(trainee, [forward, *others], settings, progress)

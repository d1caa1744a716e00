"""From a model, a loss and an optimiser to a library that trains."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch

from torchferry.api.library import Library
from torchferry.api.pipeline import Recipe, build
from torchferry.artifact.backend_choice import LibraryPath
from torchferry.artifact.options import Options, Progress
from torchferry.capture.captured import Captured
from torchferry.capture.compat import torch_lock
from torchferry.capture.export import Method
from torchferry.check.eager import SizeMismatchError
from torchferry.check.labels import as_labels, check_count
from torchferry.errors import UnsupportedError, UsageError
from torchferry.lower import DECOMPOSITIONS
from torchferry.lower.methods import initial_state
from torchferry.lower.operators.backward import FOR_TRAINING
from torchferry.programs.training import procedures
from torchferry.programs.training.capture.methods import capture_controls, capture_forward
from torchferry.programs.training.capture.step import capture_step
from torchferry.programs.training.capture.training_setup import RATES, TrainingSetup
from torchferry.programs.training.check import StepChecker
from torchferry.programs.training.checkpoint_layout import VERSION, Layout
from torchferry.programs.training.session import TrainingSession


def _recipe(setup: TrainingSetup, methods: Sequence[Captured]) -> Recipe[TrainingSession]:
    forward, step, *_ = methods
    layout = Layout(setup, initial_state([method.aten for method in methods]))
    facts = {
        "optimizer": setup.optimizer_name,
        "groups": len(setup.state[RATES]),
        "parameters": [name for name in setup.rules if name in step.aten.updates],
        "checkpoint": {"version": VERSION, "bytes": layout.bytes},
    }
    return Recipe(
        methods=methods,
        extensions=[procedures.extension(layout.table(), {"training": facts})],
        checker=StepChecker(setup, layout, forward, step),
        session=partial(TrainingSession, optimizer=setup.optimizer),
        state=layout.state,
    )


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
    backend_library: LibraryPath = None,
    weights: str | None = None,
    labels: Iterable[str] = (),
    description: str = "",
    progress: Progress | None = None,
) -> Library[TrainingSession]:
    """Compile `loss_fn(model(inputs), targets)`, its backward pass and the optimiser's update into
    one step, and check that against eager. The model and the optimiser are left as they are.

    `args` is an example of `(inputs, targets)`; `inputs` is a tensor, or a tuple or dict of the
    model's arguments. `dynamic_shapes` is laid out like `args`. The rest is as in `compile`.
    """
    options = Options(
        name=name,
        description=description,
        labels=as_labels(labels),
        weights=weights,
        backend=backend,
        backend_library=backend_library,
        progress=progress,
    )
    if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise UsageError(f"the model must be an eager torch.nn.Module, not {type(model).__name__}")
    if not callable(loss_fn) or isinstance(loss_fn, type):
        raise UsageError(f"loss_fn must be a function of (outputs, targets), not {loss_fn!r}")
    if not isinstance(args, tuple | list) or len(args) != 2:
        raise UsageError("give the examples as a pair: (inputs, targets)")

    options.say("Tracing the step")
    setup, call = (
        TrainingSetup(model, loss_fn, optimizer),
        Method(tuple(args), None, dynamic_shapes),
    )
    step = capture_step(setup, call, DECOMPOSITIONS | FOR_TRAINING)
    others = [step, *capture_controls(setup, DECOMPOSITIONS)]
    forward = capture_forward(setup, step, call, DECOMPOSITIONS, any_batch=True)
    check_count(options.labels, [forward.aten])
    try:
        return build(_recipe(setup, [forward, *others]), options)
    except (SizeMismatchError, UnsupportedError):
        # Nobody asked for a batch of any size, so a model that has none must not be refused.
        if dynamic_shapes is not None or not forward.aten.sizes:
            raise
    forward = capture_forward(setup, step, call, DECOMPOSITIONS, any_batch=False)
    return build(_recipe(setup, [forward, *others]), options)

"""All the methods of a library that trains."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from torchferry.capture.captured import Captured
from torchferry.capture.compat import pytree
from torchferry.capture.decompositions import Decompositions
from torchferry.capture.export import Method, capture
from torchferry.errors import UnsupportedError
from torchferry.programs.training.capture.step import InEager, check_unaliased
from torchferry.programs.training.capture.training_setup import RATES, STEPS, TrainingSetup, as_call


class _Controls(nn.Module):
    def __init__(self, setup: TrainingSetup) -> None:
        super().__init__()
        self.rates = nn.Buffer(setup.state[RATES].clone())
        self.steps = nn.Buffer(setup.state[STEPS].clone())

    def set_learning_rate(self, learning_rate: Tensor) -> None:
        is_valid = (learning_rate >= 0) & (learning_rate < torch.inf)
        message = "learning_rate: expected a finite number of 0 or more"
        torch.ops.aten._assert_async.msg(is_valid.all(), message)
        self.rates.copy_(learning_rate.reshape(-1))

    def steps_taken(self) -> Tensor:
        return self.steps.clone()


def _on_state(setup: TrainingSetup, method: Captured, paths: Mapping[str, str]) -> Captured:
    """Has a method share the training state's tensors. `paths` gives their names for export's."""
    aten = method.aten
    updates = {paths.get(path, path): new for path, new in aten.updates.items()}
    setup.own_state([path for path in updates if path in setup.tensors])
    stored = {
        node: (paths[path], setup.stored(paths[path])) if path in paths else (path, tensor)
        for node, (path, tensor) in aten.stored.items()
    }
    written = [tensor for path, tensor in stored.values() if path in updates]
    return replace(method, aten=replace(aten, stored=stored, updates=updates), written=written)


def capture_controls(setup: TrainingSetup, decompositions: Decompositions) -> list[Captured]:
    controls, paths = _Controls(setup), {"rates": RATES, "steps": STEPS}
    calls = {"set_learning_rate": (setup.state[RATES].squeeze(0),), "steps_taken": ()}
    methods = capture(
        controls, {name: Method(args) for name, args in calls.items()}, decompositions
    )
    return [_on_state(setup, method, paths) for method in methods]


def _any_batch(inputs: Any) -> Any:
    """Shapes that let the first axis be anything from 1 to the examples'. None if there is none."""
    leaves = [leaf for leaf in pytree.tree_leaves(inputs) if hasattr(leaf, "shape")]
    batch = leaves[0].shape[:1] if leaves else ()
    if not batch or batch[0] < 2:
        return None
    size = torch.export.Dim("batch", min=1, max=max(batch[0], 3))  # export fixes a range of 1 to 2
    return pytree.tree_map(
        lambda leaf: {0: size} if getattr(leaf, "shape", ())[:1] == batch else None, inputs
    )


def _capture_forward(
    setup: TrainingSetup, step: Captured, inputs: Any, shapes: Any, decompositions: Decompositions
) -> Captured:
    args, kwargs = as_call(inputs)
    if shapes is not None and not isinstance(inputs, Mapping):
        shapes = tuple(shapes) if isinstance(inputs, tuple | list) else (shapes,)
    with setup.mode(False):
        calls = {"forward": Method(args, kwargs, shapes)}
        (traced,) = capture(setup.model, calls, decompositions, adds_state=False)
    known = {
        path: setup.names[id(tensor)]
        for path, tensor in traced.aten.stored.values()
        if id(tensor) in setup.names
    }
    others = [tensor for path, tensor in traced.aten.stored.values() if path not in known]
    check_unaliased(setup, others, set(step.aten.updates))
    eager = InEager(setup, setup.model, is_training=False)
    return _on_state(setup, replace(traced, eager=eager), known)


def capture_forward(
    setup: TrainingSetup,
    step: Captured,
    call: Method,
    decompositions: Decompositions,
    any_batch: bool,
) -> Captured:
    """The model in eval mode. `call` is the step's."""
    inputs, shapes = call.args[0], call.dynamic_shapes
    if shapes is not None:
        shapes = shapes["inputs"] if isinstance(shapes, Mapping) else shapes[0]
    elif any_batch and (wished := _any_batch(inputs)):
        with suppress(UnsupportedError):  # the model may take only the examples' size
            return _capture_forward(setup, step, inputs, wished, decompositions)
    return _capture_forward(setup, step, inputs, shapes, decompositions)

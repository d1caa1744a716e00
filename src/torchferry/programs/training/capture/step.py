"""Traces the methods that work on the training state: the step above all."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode

from torchferry.aten import AtenMethod
from torchferry.capture import limits
from torchferry.capture.captured import Captured
from torchferry.capture.compat import autograd, pytree
from torchferry.capture.compat.symbolic import size_expression
from torchferry.capture.decompositions import Decompositions
from torchferry.capture.dry_run.eager_path import Watch, traced_as_in_eager
from torchferry.capture.dry_run.hidden_state import (
    HiddenState,
    changed_paths,
    memory_span,
    registered,
)
from torchferry.capture.dry_run.runner import DryRun
from torchferry.capture.dry_run.snapshot import Snapshot
from torchferry.capture.export import Method, capture, explained
from torchferry.capture.guards import binding_guards
from torchferry.capture.workarounds import with_workarounds
from torchferry.errors import UnsupportedError, UsageError, reraised
from torchferry.halves import computes_in_half
from torchferry.programs.training.capture.training_setup import (
    RATES,
    STEPS,
    State,
    TrainingSetup,
    slot_path,
)


class InEager(nn.Module):
    """A function of the model and the loss, run on the initial state."""

    def __init__(
        self, setup: TrainingSetup, function: Callable[..., Any], is_training: bool
    ) -> None:
        super().__init__()
        self.model = setup.modules
        self._held = SimpleNamespace(_function=setup.loss_fn)  # for snapshots to watch

        def forward(*args: Any, **kwargs: Any) -> Any:
            with setup.holding(setup.state, is_training):
                return function(*args, **kwargs)

        self.forward: Callable[..., Any] = forward


def _require(holds: Tensor, message: str) -> None:
    torch.ops.aten._assert_async.msg(holds, message)


class _Substituting(TorchFunctionMode):
    """Reaches the tensors that the code holds on to by itself, as in a list or a closure."""

    def __init__(self, by_id: Mapping[int, Tensor]) -> None:
        super().__init__()
        self._by_id = by_id

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = pytree.tree_map(lambda x: self._by_id.get(id(x), x), (args, kwargs or {}))
        if func in (nn.functional.embedding, nn.functional.embedding_bag):
            kwargs["sparse"] = False  # the same gradient, as a dense tensor
        if func is nn.functional.batch_norm and kwargs.get("training"):
            count = args[0].numel() // args[0].shape[1]
            if not isinstance(count, int):  # tracing takes it to be 2 or more
                message = "in training, batch norm needs more than 1 value per channel"
                _require(torch.scalar_tensor(count) > 1, message)
        return func(*args, **kwargs)


def _step(setup: TrainingSetup, watch: Watch, state: State, inputs: Any, targets: Any) -> Tensor:
    """Leaves the new state in `state`."""
    trained = {name: state[name].detach().requires_grad_() for name in setup.rules}
    substitutes = {name: state[name] for name in setup.tensors} | trained
    by_id = {key: substitutes[name] for key, name in setup.names.items()}
    with setup.mode(True), setup.replacing(substitutes):
        with _Substituting(by_id), with_workarounds(), autograd.as_if_exporting(), watch():
            loss = setup.loss(inputs, targets)
        if not loss.requires_grad:
            raise UsageError("the loss depends on no parameter that the optimiser trains")
        grads = torch.autograd.grad(loss, list(trained.values()), allow_unused=True)
    state |= {
        name: new.detach()
        for name, new in substitutes.items()
        if new is not by_id[id(setup.tensors[name])]
    }
    with torch.no_grad():
        _require(loss.isfinite(), "the loss is not finite, so no step was taken")
        rates = state[RATES].unbind()
        for (name, (group, rule)), grad in zip(setup.rules.items(), grads, strict=True):
            if grad is not None:
                message = f"the gradient of {name} is not finite, so no step was taken"
                _require(grad.sum().abs() < torch.inf, message)
                slots = setup.slots(name, state)
                state[name], slots = rule.updated(state[name], grad, slots, rates[group])
                state |= {slot_path(name, slot): new for slot, new in slots.items()}
        state[STEPS] = state[STEPS] + 1
    return loss.detach()


def check_unaliased(setup: TrainingSetup, constants: list[Tensor], changing: set[str]) -> None:
    """A view made before tracing would keep its first value, where eager's follows the training."""
    owners = {
        one.untyped_storage().data_ptr(): name
        for name, one in setup.tensors.items()
        if name in changing and one.numel()
    }
    for constant in constants:
        if name := owners.get(constant.untyped_storage().data_ptr()):
            raise UnsupportedError(
                f"the code keeps a tensor that shares memory with {name}, which training changes; "
                "read it from its module, or clone it"
            )


def _check_apart(setup: TrainingSetup, changing: set[str]) -> None:
    """In eager, an update shows in every tensor over the same memory. Here each has its own."""
    spans = sorted((*memory_span(x), name) for name, x in setup.tensors.items() if x.numel())
    for at, (_, end, name) in enumerate(spans):
        for start, _, other in spans[at + 1 :]:
            if start >= end:
                break
            if name in changing or other in changing:
                raise UnsupportedError(
                    f"{name} and {other} share memory, which training changes; to tie them, use "
                    "one Parameter and transpose or slice it in forward, or else clone one"
                )


def _fixed_sizes_refused(outline: AtenMethod, traced: Mapping[str, list[Any]]) -> None:
    for name, node in outline.inputs.items():
        for axis, (was, size) in enumerate(zip(traced[name], node.meta["val"].shape, strict=True)):
            if not was.is_Integer and size_expression(size).is_Integer:
                raise UnsupportedError(
                    f"dimension {axis} of {name} was asked to be dynamic, but tracing fixed it at "
                    f"{size}: the step accepts no other size there"
                )


def _constants_lifted(module: fx.GraphModule) -> dict[fx.Node, tuple[str, Tensor]]:
    lifted = {}
    for node in module.graph.find_nodes(op="get_attr"):
        constant = operator.attrgetter(node.target)(module)
        if isinstance(constant, Tensor):
            with module.graph.inserting_before():
                placeholder = module.graph.placeholder(f"lifted_{node.name}")
            placeholder.meta["val"] = constant = constant.detach()
            node.replace_all_uses_with(placeholder)
            module.graph.erase_node(node)
            lifted[placeholder] = f".{node.name}", constant
    return lifted


def _is_unchanged(result: fx.Node, given: fx.Node) -> bool:
    """Batch norm in eval mode may be traced as returning its statistics."""
    while result.target in (torch.ops.aten.alias.default, torch.ops.aten.detach.default):
        result = result.all_input_nodes[0]
    return result is given


def _traced(
    setup: TrainingSetup,
    outline: Captured,
    function: Callable[..., Any],
    paths: list[str],
    decompositions: Decompositions,
) -> Captured:
    """`outline` gives the inputs, sizes and structure. `function` takes the state at `paths`, then
    the method's arguments, and returns the one result."""
    aten, count = outline.aten, len(outline.examples)
    stand_ins = [node.meta["val"] for node in aten.inputs.values()]
    shapes = {n: list(map(size_expression, x.meta["val"].shape)) for n, x in aten.inputs.items()}

    def flat(*tensors: Tensor) -> list[Tensor]:
        args, _ = outline.structure.call_with(tensors[:count])
        state = dict(zip(paths, tensors[count:], strict=True))
        return [function(state, *args), *tensors[:count], *state.values()]

    layers = {id(part): path for path, part in setup.modules.named_modules()}
    with explained(aten.name), Snapshot(outline.eager, footprint=outline.footprint):
        arguments = [*stand_ins, *map(setup.stored, paths)]
        module = autograd.differentiated(flat, arguments, stand_ins[0], decompositions, layers)
    limits.check_size(module)
    if computes_in_half(module):
        raise UnsupportedError("training in half precision is not supported; use model.float()")
    _fixed_sizes_refused(aten, shapes)

    given = module.graph.find_nodes(op="placeholder")
    result, *after = pytree.tree_leaves(module.graph.output_node().args)
    changed = {n: new for n, new in enumerate(after) if not _is_unchanged(new, given[n])}
    if any(number < count for number in changed):
        raise UnsupportedError(
            "the model writes to an input, and a library only reads its inputs; clone it first, "
            "or turn off inplace=True in the first layer"
        )
    updates = {paths[number - count]: new for number, new in changed.items()}
    for path, new in updates.items():
        if not isinstance(new, fx.Node):
            raise UnsupportedError(f"{path} must stay a tensor")
    setup.own_state(list(updates))
    lifted = _constants_lifted(module)
    changing = {*updates, *setup.rules}
    check_unaliased(setup, [tensor for _, tensor in lifted.values()], changing)
    _check_apart(setup, changing)
    stored = {
        node: (path, setup.stored(path)) for node, path in zip(given[count:], paths, strict=True)
    }
    sizes = {s: size for s, size in aten.sizes.items() if autograd.settled(stand_ins[0], s) == s}
    method = replace(
        aten,
        graph=module.graph,
        inputs=dict(zip(aten.inputs, given[:count], strict=True)),
        outputs=dict.fromkeys(aten.outputs, result),
        stored=stored | lifted,
        updates=updates,
        sizes=sizes,
        guards=binding_guards(autograd.guards_beside(stand_ins[0]), sizes),
    )
    return replace(outline, aten=method, written=[setup.state[path] for path in updates])


def capture_step(setup: TrainingSetup, call: Method, decompositions: Decompositions) -> Captured:
    """Export lays out the arguments and their sizes. It cannot see into a backward pass."""

    def step(inputs: Any, targets: Any) -> Tensor:
        return torch.zeros(())

    (outline,) = capture(step, {"forward": call}, decompositions)
    if not outline.examples:
        raise UsageError("the example inputs and targets hold no tensor")
    eager = InEager(setup, setup.loss, is_training=True)
    state = list(setup.state.values())

    def run(tensors: list[Tensor]) -> Any:
        return eager(*outline.structure.call_with(tensors)[0])

    with reraised(UsageError, "the model or the loss fails in eager on the examples: ", str):
        dry_run = DryRun(eager, run, outline.examples, {}, state)
    state += registered(eager)
    HiddenState([dry_run]).refuse_all_but(state)
    (loss,) = outline.aten.outputs.values()
    outline = replace(
        outline,
        aten=replace(outline.aten, name="step", outputs={"loss": loss}),
        eager=eager,
        footprint=dry_run.footprint,
        caches=changed_paths(dry_run, state),
    )
    paths = list(setup.tensors | setup.state)

    def trace(watch: Watch) -> Captured:
        return _traced(setup, outline, partial(_step, setup, watch), paths, decompositions)

    traced = traced_as_in_eager(dry_run, trace, state)
    return replace(traced, shortcuts=dry_run.shortcuts)

"""A model, its loss and its optimiser as they were at compile time, with a name for each tensor.

The user's own modules are what runs, since a loss may refer to them. They are only lent other
tensors and modes for a while.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from torchferry.capture.compat import autograd
from torchferry.capture.compat.modules import tensor_slots
from torchferry.capture.dry_run.snapshot import Snapshot
from torchferry.errors import UnsupportedError, UsageError
from torchferry.programs.training.capture.optimizers import Rule, Slots, groups_of

OURS = "training/"
"""Begins the name of all state that is not the model's."""
RATES, STEPS = f"{OURS}learning_rate", f"{OURS}steps"
State = dict[str, Tensor]


def slot_path(name: str, slot: str) -> str:
    return f"{OURS}{slot}/{name}"


def as_call(inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The model's arguments, by position and by keyword."""
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), {}


def _training_modes(model: nn.Module) -> dict[nn.Module, bool]:
    """A mixture of modes is taken to be meant. Eval mode throughout is how models are loaded."""
    with contextlib.ExitStack() as stack:
        if not any(part.training for part in model.modules()):
            stack.enter_context(Snapshot(model))
            model.train()
        return {part: part.training for part in model.modules()}


class TrainingSetup:
    def __init__(self, model: nn.Module, loss_fn: Callable[..., Any], optimizer: Any) -> None:
        self.optimizer, self.groups = optimizer, (groups := groups_of(optimizer))
        self.model, self.loss_fn, self.optimizer_name = model, loss_fn, type(optimizer).__name__
        self.modules = nn.ModuleDict({"model": model})
        if isinstance(loss_fn, nn.Module):
            self.modules["loss"] = loss_fn
        self._modes = _training_modes(model)
        self.names = self._names()
        """By the tensor's id."""
        everything = (*self.modules.parameters(), *self.modules.buffers())
        self.tensors = {self.names[id(tensor)]: tensor for tensor in everything}
        self.rules: dict[str, tuple[int, Rule]] = {}
        """For each parameter to train, the number and the rule of its group."""
        self.state: State = {
            RATES: torch.tensor([group.rate for group in groups], dtype=torch.float64),
            STEPS: torch.tensor(0),
            **{self.names[id(one)]: _copy(one) for one in self.modules.buffers()},
        }
        """Copies of all that a step may change."""
        self._slots: dict[str, list[str]] = {}
        for number, group in enumerate(groups):
            for parameter in (one for one in group.parameters if one.requires_grad):
                self._train(parameter, number, group.rule, optimizer.state.get(parameter, {}))

    def _names(self) -> dict[int, str]:
        """Of a tied tensor's names, the first in the alphabet."""
        names: dict[int, str] = {}
        for role, module in self.modules.items():
            named = {
                **dict(module.named_parameters(remove_duplicate=False)),
                **dict(module.named_buffers(remove_duplicate=False)),
            }
            for name, tensor in sorted(named.items()):
                if nn.parameter.is_lazy(tensor):
                    raise UsageError(f"{name} is not initialised; call the model once first")
                if tensor.device.type != "cpu":
                    raise UsageError(f"{name} is on {tensor.device}; move the model to the CPU")
                if name.startswith(OURS):
                    raise UnsupportedError(f"{name}: checkpoints reserve names that begin {OURS}")
                names.setdefault(id(tensor), name if role == "model" else f"{OURS}loss/{name}")
        return names

    def _train(self, parameter: Tensor, number: int, rule: Rule, known: Mapping[str, Any]) -> None:
        name = self.names.get(id(parameter))
        if name is None:
            raise UsageError(
                f"the optimiser holds a tensor of shape {list(parameter.shape)} that is not a "
                "parameter of the model or of the loss; was it made for another copy of the model?"
            )
        if name in self.rules:
            raise UsageError(f"the optimiser lists {name} twice, and would update it twice")
        if parameter.dtype not in (torch.float32, torch.float64):
            raise UnsupportedError(f"{name} is {parameter.dtype}; train it in float32 or float64")
        autograd.refuse_gradient_hooks(name, parameter)
        slots = rule.initial_slots(parameter, known)
        self.rules[name], self._slots[name] = (number, rule), list(slots)
        self.state[name] = _copy(parameter)
        self.state |= {slot_path(name, slot): tensor for slot, tensor in slots.items()}

    def slots(self, name: str, state: Mapping[str, Tensor]) -> Slots:
        return {slot: state[slot_path(name, slot)] for slot in self._slots[name]}

    def stored(self, name: str) -> Tensor:
        return self.state[name] if name in self.state else self.tensors[name]

    def own_state(self, names: list[str]) -> None:
        """For frozen parameters that the model itself writes to."""
        self.state |= {name: _copy(self.tensors[name]) for name in names if name not in self.state}

    def loss(self, inputs: Any, targets: Any) -> Tensor:
        args, kwargs = as_call(inputs)
        loss = self.loss_fn(self.model(*args, **kwargs), targets)
        if not isinstance(loss, Tensor) or not loss.is_floating_point() or loss.numel() != 1:
            got = f"{loss.dtype}{list(loss.shape)}" if isinstance(loss, Tensor) else type(loss)
            raise UsageError(f"loss_fn must return a tensor of one float, not {got}")
        return loss.reshape(())

    @contextlib.contextmanager
    def mode(self, is_training: bool) -> Iterator[None]:
        before = {part: part.training for part in self._modes}
        try:
            for part, trains in self._modes.items():
                part.training = is_training and trains
            yield
        finally:
            for part, trained in before.items():
                part.training = trained

    @contextlib.contextmanager
    def replacing(self, tensors: State) -> Iterator[None]:
        """Inside, the modules have these tensors. What they assign is left in `tensors`."""
        places: list[tuple[Any, str, Tensor]] = [
            (table, key, old)
            for table, key, old in tensor_slots(self.modules)
            if old is not None and self.names.get(id(old)) in tensors
        ]
        given = dict(tensors)
        try:
            for table, key, old in places:
                table[key] = given[self.names[id(old)]]
            yield
        finally:
            for table, key, old in places:
                if table[key] is not given[self.names[id(old)]]:
                    tensors[self.names[id(old)]] = table[key]
                table[key] = old

    @contextlib.contextmanager
    def holding(self, state: State, is_training: bool) -> Iterator[None]:
        """Inside, the model runs in eager on `state`, and writes to it. Parameters stay the same
        objects, and those to train have no gradient yet."""
        own = {name: one for name, one in self.tensors.items() if name in state}
        parameters = {n: x for n, x in own.items() if isinstance(x, nn.Parameter)}
        buffers = {name: state[name] for name in own if name not in parameters}
        before = [(one, one.data, one.grad, one.requires_grad) for one in parameters.values()]
        try:
            for name, parameter in parameters.items():
                parameter.grad, parameter.data = None, state[name]
                parameter.requires_grad_(name in self.rules)
            with self.mode(is_training), self.replacing(buffers):
                yield
            for name, new in buffers.items():
                if new is not state[name]:
                    state[name].copy_(new.detach())
        finally:
            for parameter, data, gradient, was_trained in before:
                parameter.grad, parameter.data = None, data
                parameter.requires_grad_(was_trained).grad = gradient


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)

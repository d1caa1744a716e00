"""The optimisers that can be compiled: what they keep, and their updates as formulas."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchferry.capture.compat import autograd
from torchferry.errors import UnsupportedError, UsageError

_ADAM = ("betas", "eps", "weight_decay", "amsgrad", "maximize", "decoupled_weight_decay")
_OPTIONS: dict[type, tuple[str, ...]] = {
    torch.optim.SGD: ("momentum", "dampening", "weight_decay", "nesterov", "maximize"),
    torch.optim.Adam: _ADAM,
    torch.optim.AdamW: _ADAM,
}
_SWITCHES = ("nesterov", "maximize", "amsgrad", "decoupled_weight_decay")
_ONLY_FOR_SPEED = ("foreach", "fused", "capturable")
WARM_UP_SHARE = 0.1
"""Below this share of its peak, a rate at the start of training is a warm-up's."""
SPENT_SHARE = 1e-4
"""Below this share, a rate is as good as 0 at any time."""
Slots = dict[str, Tensor]
"""An optimiser's state for one parameter, by PyTorch's names."""


def _plain(option: Any) -> Any:
    """Checkpoints compare the options as text, so equal ones must be spelt alike."""
    if isinstance(option, tuple | list):
        return tuple(map(_plain, option))
    return float(option)


def options_of(kind: type, group: Mapping[str, Any]) -> dict[str, Any]:
    return {name: (bool if name in _SWITCHES else _plain)(group[name]) for name in _OPTIONS[kind]}


@dataclass(frozen=True)
class Rule:
    """How one group of parameters is updated, but for its learning rate."""

    kind: Any
    options: Mapping[str, Any]

    @property
    def is_adam(self) -> bool:
        return self.kind is not torch.optim.SGD

    def initial_slots(self, parameter: Tensor, existing: Mapping[str, Any]) -> Slots:
        if self.is_adam:
            names = ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * self.options["amsgrad"]]
        else:
            names = ["momentum_buffer"] * bool(self.options["momentum"])
        slots = {name: torch.zeros(parameter.shape, dtype=parameter.dtype) for name in names}
        known = [name for name in names if existing.get(name) is not None]
        for name in known:
            slots[name].copy_(existing[name].detach())
        # SGD does not dampen its first gradient, so it too has to know whether it has begun.
        if self.is_adam or (names and self.options["dampening"]):
            slots["step"] = torch.tensor(float(existing.get("step", len(known))), dtype=torch.float)
        return slots

    def updated(self, x: Tensor, grad: Tensor, slots: Slots, rate: Tensor) -> tuple[Tensor, Slots]:
        """The parameter `x` and its slots after a step. `rate` is a float64[]."""
        grad, decay = -grad if self.options["maximize"] else grad, self.options["weight_decay"]
        if decay and self.options.get("decoupled_weight_decay"):
            x = x * (1 - rate * decay).to(x.dtype)
        elif decay:
            grad = grad + decay * x
        direction, rate, new = (self._adam if self.is_adam else self._sgd)(grad, slots, rate)
        return x - rate.to(x.dtype) * direction, new

    def _sgd(self, grad: Tensor, slots: Slots, rate: Tensor) -> tuple[Tensor, Tensor, Slots]:
        if not slots:
            return grad, rate, {}
        momentum, new, share = self.options["momentum"], {}, grad
        if "step" in slots:
            new["step"] = slots["step"] + 1
            share = torch.where(slots["step"] > 0, (1 - self.options["dampening"]) * grad, grad)
        new["momentum_buffer"] = velocity = momentum * slots["momentum_buffer"] + share
        return grad + momentum * velocity if self.options["nesterov"] else velocity, rate, new

    def _adam(self, grad: Tensor, slots: Slots, rate: Tensor) -> tuple[Tensor, Tensor, Slots]:
        beta1, beta2 = self.options["betas"]
        step = slots["step"] + 1
        mean = slots["exp_avg"] + (1 - beta1) * (grad - slots["exp_avg"])
        square = beta2 * slots["exp_avg_sq"] + (1 - beta2) * grad * grad
        new = {"step": step, "exp_avg": mean, "exp_avg_sq": square}
        if self.options["amsgrad"]:
            new["max_exp_avg_sq"] = square = torch.maximum(slots["max_exp_avg_sq"], square)
        count = step.double()
        denom = square.sqrt() / (1 - beta2**count).sqrt().to(grad.dtype) + self.options["eps"]
        return mean / denom, rate / (1 - beta1**count), new

    def stepped(self, x: Tensor, grad: Tensor, slots: Slots, rate: float) -> tuple[Tensor, Slots]:
        """What `updated` must give: PyTorch's own optimiser takes the step, on copies."""
        x, state = x.clone(), {name: slot.clone() for name, slot in slots.items()}
        optimizer = self.kind([x])
        optimizer.param_groups[0].update(self.options, lr=rate)
        if self.is_adam or slots.get("step") != 0:
            optimizer.state[x] = state
        x.grad = grad.clone()
        optimizer.step()
        x.grad = None
        counted = {"step": slots["step"] + 1} if "step" in slots and not self.is_adam else {}
        return x, optimizer.state[x] | counted


@dataclass(frozen=True)
class Group:
    rule: Rule
    rate: float
    parameters: list[Tensor]


def groups_of(optimizer: Any) -> list[Group]:
    """With the options as they are now."""
    kind = type(optimizer)
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise UsageError(
            f"optimizer must be an instance such as torch.optim.SGD(model.parameters(), lr=0.1), "
            f"not {optimizer!r}"
        )
    if kind not in _OPTIONS:
        base = next((known.__name__ for known in kind.__mro__ if known in _OPTIONS), None)
        raise UnsupportedError(
            f"the optimiser {kind.__name__}{f', a subclass of {base},' if base else ''} cannot be "
            "compiled; use torch.optim's own SGD, Adam or AdamW"
        )
    autograd.refuse_step_hooks(optimizer)
    _check_schedule(optimizer)
    for name in sorted(optimizer.defaults.keys() - {"lr", *_OPTIONS[kind], *_ONLY_FOR_SPEED}):
        if any(group.get(name) for group in optimizer.param_groups):
            raise UnsupportedError(f"{kind.__name__}'s option {name} cannot be compiled")
    return [
        Group(Rule(kind, options_of(kind, group)), float(group["lr"]), list(group["params"]))
        for group in optimizer.param_groups
    ]


def _check_schedule(optimizer: torch.optim.Optimizer) -> None:
    """A library keeps the rate that it is compiled with, so that must be a usable one."""
    least = SPENT_SHARE if autograd.has_stepped(optimizer) else WARM_UP_SHARE
    is_idle = not any(group["lr"] for group in optimizer.param_groups)
    for number, group in enumerate(optimizer.param_groups):
        if not any(parameter.requires_grad for parameter in group["params"]):
            continue
        if group.get("max_momentum") != group.get("base_momentum"):
            raise UnsupportedError(
                "a scheduler cycles the optimiser's momentum, but only the learning rate can "
                "change in a library; give the scheduler cycle_momentum=False"
            )
        # Schedulers leave these keys. Without them, the rate is the user's own choice.
        peak = max(float(group.get(key, 0)) for key in ("initial_lr", "max_lr"))
        rate = float(group["lr"])
        is_low = rate < least * peak * (1 - 1e-6)  # a share of just that may have been rounded down
        if is_low or (is_idle and "initial_lr" in group):  # CyclicLR keeps its peak to itself
            share = f" of its full {peak:g}" if peak else ""
            raise UsageError(
                f"a scheduler has left the learning rate of group {number} at {rate:g}{share}. "
                "A scheduler is not compiled, so the rate would stay "
                "there. Create the scheduler after compile_training, and before each step call "
                "set_learning_rate(scheduler.get_last_lr())"
            )

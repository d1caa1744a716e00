"""A library keeps the rate that it is compiled with, so a scheduler must have left a usable one."""

from torch.optim import Optimizer

from torchferry.capture.compat import autograd
from torchferry.errors import UnsupportedError, UsageError

WARM_UP_SHARE = 0.1
"""Below this share of its peak, a rate at the start of training is a warm-up's."""
SPENT_SHARE = 1e-4
"""Below this share, a rate is as good as 0 at any time."""


def check_schedule(optimizer: Optimizer) -> None:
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

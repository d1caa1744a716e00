"""A session that trains, on this machine."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch.optim import Optimizer

from torchferry.artifact.session import Session, translating
from torchferry.bindings.python import training
from torchferry.bindings.python.native import NativeSession
from torchferry.capture.structure import Structure
from torchferry.errors import InputError, UsageError
from torchferry.programs.training.capture.optimizers import options_of

Path = str | os.PathLike[str]


class TrainingSession(Session):
    """Call `step` to train, and call the session to predict with its weights as they are."""

    def __init__(
        self,
        native: NativeSession,
        structures: Mapping[str, Structure],
        optimizer: Optimizer,
    ) -> None:
        super().__init__(native, structures)
        self._optimizer = optimizer
        self._seen: dict[str, list[Any]] = {}
        """The optimiser's settings in each group, as the last step found them."""

    def run(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if method == "step":
            self._refuse_unfollowed_changes()
        result = super().run(method, *args, **kwargs)
        if method == "set_learning_rate":
            self._seen.pop("lr", None)
        return result

    def _refuse_unfollowed_changes(self) -> None:
        """A loop that steps a scheduler, and does not pass the rate on, would train at one rate."""
        now: dict[str, list[Any]] = {}
        for group in self._optimizer.param_groups:
            settings = {"lr": float(group["lr"]), **options_of(type(self._optimizer), group)}
            for name, value in settings.items():
                now.setdefault(name, []).append(value)
        for name, values in self._seen.items():
            if now[name] != values:
                advice = (
                    "pass it on with set_learning_rate(scheduler.get_last_lr())"
                    if name == "lr"
                    else "only the learning rate can change after compiling"
                )
                raise UsageError(
                    f"the optimiser's {name} has gone from {values} to {now[name]} since the last "
                    f"step, and the library follows neither it nor a scheduler; {advice}"
                )
        self._seen = now

    def reset(self) -> None:
        super().reset()
        self._seen = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes the model's arguments, or all of them in one, as `step` does."""
        layout = self._structures["step"].arguments["inputs"]
        if len(args) == 1 and not kwargs:
            (given,) = args
            if isinstance(layout, Mapping) and isinstance(given, Mapping):
                args, kwargs = (), dict(given)
            elif isinstance(layout, tuple | list) and type(given) is type(layout):
                args = tuple(given)
        return self.run("forward", *args, **kwargs)

    def set_learning_rate(self, learning_rate: float | Sequence[float]) -> None:
        """One rate for all the optimiser's groups, or one for each."""
        groups = self._native.description["training"]["groups"]
        try:
            rates = np.broadcast_to(np.asarray(learning_rate, np.float64), [groups])
        except (TypeError, ValueError):
            raise InputError(
                f"learning_rate: expected a number, or a list of {groups}, got {learning_rate!r}"
            ) from None
        self.run_flat("set_learning_rate", [rates.squeeze().copy()])
        self._seen.pop("lr", None)

    def steps_taken(self) -> int:
        """Since compiling. A checkpoint keeps the count."""
        return int(self.run_flat("steps_taken", [])[0])

    def save(self, path: Path) -> None:
        """Write all that training has changed to a safetensors file, atomically."""
        with translating():
            training.save(self._native, path)

    def restore(self, path: Path) -> None:
        """Resume from what `save` wrote. A damaged or foreign file is refused: nothing changes."""
        with translating():
            training.restore(self._native, path)
        self._seen = {}

"""The object that `load` returns for a Pyro model."""

from __future__ import annotations

from typing import Any

from .model import Model, Outputs
from .native import NativeSession
from .pyro import Inference


class PyroModel(Inference, Model):
    """A model with threads of its own, which it can be fitted on. Calling it is `log_density`."""

    def __init__(self, session: NativeSession, description: dict[str, Any]) -> None:
        Model.__init__(self, session, description)
        Inference.__init__(self, session, lambda tensor: tensor)
        del vars(self)["log_density"]  # in favour of the one that converts its inputs

    def log_density(self, /, *args: Any, **kwargs: Any) -> Any:
        outputs = Outputs(super().log_density(*args, **kwargs))
        vars(outputs).update(log_density=outputs[0], gradient=outputs[1])
        return outputs

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.log_density(*args, **kwargs)

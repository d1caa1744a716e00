"""The parameters that a guide and its model learn, wherever they keep them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor
from torch.distributions import constraints, transform_to

from torchferry.programs.pyro.capture.runner import Runner
from torchferry.programs.pyro.capture.sites import Site


@dataclass(frozen=True)
class Parameter:
    holders: list[Tensor]
    """The tensors through which the user's code can reach its unconstrained value."""
    is_declared: bool
    """Its `pyro.param` statement says where it starts, and that may depend on the data."""
    is_modules: bool = False
    """A module reads it directly, whatever its `pyro.param` statement returns."""


class CollectParams(Messenger):
    """For a run in which every parameter exists already."""

    def __init__(self, in_users_store: Collection[str]) -> None:
        super().__init__()
        self._in_users_store = in_users_store
        self.parameters: dict[str, Parameter] = {}

    def _pyro_post_param(self, site: Site) -> None:
        name, value = site["name"], site["value"]
        start = site["args"][1] if len(site["args"]) > 1 else None
        stored = value.unconstrained() if hasattr(value, "unconstrained") else value
        is_modules = isinstance(start, torch.nn.Parameter) or "$$$" in name
        if is_modules and site["kwargs"].get("constraint", constraints.real) is constraints.real:
            parameter = Parameter([stored] if start is None else [start, stored], False, True)
        elif start is None or name in self._in_users_store:
            parameter = Parameter([stored], False)
        else:
            parameter = Parameter([] if stored is start else [stored], True)
        self.parameters.setdefault(name, parameter)


class SubstituteParams(Messenger):
    """Gives each parameter the value that `unconstrained` returns for its name and its start."""

    def __init__(
        self,
        runner: Runner,
        parameters: Mapping[str, Parameter],
        unconstrained: Callable[[str, Tensor], Tensor],
    ) -> None:
        super().__init__()
        self._runner, self._parameters, self._unconstrained = runner, parameters, unconstrained
        self.constrained: dict[str, Tensor] = {}
        for name, parameter in parameters.items():
            if not parameter.is_declared:
                with runner.precision:
                    start = parameter.holders[0].detach()
                self._free(name, start)

    def _free(self, name: str, start: Tensor) -> Tensor:
        free = self._unconstrained(name, start)
        for holder in self._parameters[name].holders:
            self._runner.precision.substitute(holder, free)
        return free

    def _pyro_param(self, site: Site) -> None:
        name = site["name"]
        if not self._parameters[name].is_declared:
            return
        if name not in self.constrained:
            start, transform = site["args"][1], transform_to(site["kwargs"]["constraint"])
            start = (start() if callable(start) else start).detach()
            self.constrained[name] = transform(self._free(name, transform.inv(start)))
        site["value"] = self.constrained[name]

    def _pyro_post_param(self, site: Site) -> None:
        self.constrained.setdefault(site["name"], site["value"].clone())

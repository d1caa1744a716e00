"""A session of a Pyro model, on this machine."""

from collections.abc import Mapping, Sequence
from typing import Any

import torchferry.runtime.pyro_fits  # noqa: F401 (it gives the fits the names that pickles store)
from torchferry.artifact.session import Session, translating
from torchferry.bindings.python import errors
from torchferry.bindings.python.native import NativeSession
from torchferry.bindings.python.procedures import declare_defaults
from torchferry.bindings.python.pyro import PyroMethods
from torchferry.bindings.python.torch_tensors import as_torch
from torchferry.capture.compat import pytree
from torchferry.capture.structure import Slot, Structure
from torchferry.programs.pyro.procedures import INTERFACE

for _procedure in INTERFACE.procedures:
    declare_defaults(_procedure.name, {one.name: one.default for one in _procedure.inputs})


class PyroSession(PyroMethods, Session):
    """A session that also fits the model, and predicts from it. Results are torch tensors."""

    def __init__(self, native: NativeSession, structures: Mapping[str, Structure]) -> None:
        Session.__init__(self, native, structures)
        PyroMethods.__init__(self, native, lambda _: as_torch)

    log_density = translating()(PyroMethods.log_density)
    nuts = translating()(PyroMethods.nuts)
    svi = translating()(PyroMethods.svi)
    predict = translating()(PyroMethods.predict)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.log_density(*args, **kwargs)

    def _by_name(
        self, call: str, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> dict[str, object]:
        """Here the data come as the model takes them: nested, or among fixed arguments."""
        structure, names = self._structures["pyro.origin"], self._data_names
        templates = structure.arguments
        is_flat = all(isinstance(template, Slot) for template in templates.values())
        if is_flat and list(structure.signature.parameters)[: len(templates)] == names:
            return super()._by_name(call, args, kwargs)
        try:
            bound = structure.signature.bind_partial(*args, **kwargs)
        except TypeError as error:
            raise errors.ArgumentsError(f"{call}: {error}") from None
        for name, template in templates.items():
            has_data = any(isinstance(leaf, Slot) for leaf in pytree.tree_leaves(template))
            if has_data and bound.arguments.get(name) is None:
                bound.arguments[name] = pytree.tree_map_only(Slot, lambda _: None, template)
        return dict(zip(names, structure.flatten(bound.args, bound.kwargs), strict=True))

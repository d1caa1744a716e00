"""A compiled Pyro model, on this machine."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar

import sympy
import torch
from torch import fx

from torchferry.api.library import Library
from torchferry.api.pipeline import assemble
from torchferry.artifact.artifact import Progress, Settings
from torchferry.artifact.session import Session, translated
from torchferry.aten import AtenMethod
from torchferry.bindings.python import native as binding
from torchferry.bindings.python.pyro import Inference
from torchferry.capture.captured import Captured
from torchferry.capture.compat.export import pytree, size_expression
from torchferry.capture.structure import Slot, Structure
from torchferry.kernels import routines
from torchferry.programs.pyro import procedures
from torchferry.runtime.extension import Argument, Procedure

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_REPEATED = ("log_density", "pyro.jacobian", "pyro.sites", "pyro.elbo")
_CALLS = ("nuts", "svi", "predict", "cancel")


def _translating(method: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    @functools.wraps(method)
    def call(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        try:
            return method(*args, **kwargs)
        except binding.Error as error:
            raise translated(error) from None

    return call


def _as_torch(tensor: binding.Tensor) -> torch.Tensor:
    dtype = getattr(torch, tensor.dtype)
    if 0 in tensor.shape:
        return torch.empty(tensor.shape, dtype=dtype)
    return torch.frombuffer(tensor.data, dtype=dtype).view(tensor.shape)


class PyroSession(Inference, Session):
    """A session that also fits the model, and predicts from it. Results are torch tensors."""

    def __init__(self, native: binding.NativeSession, structures: Mapping[str, Structure]) -> None:
        Session.__init__(self, native, structures)
        Inference.__init__(self, native, _as_torch)

    log_density = _translating(Inference.log_density)
    nuts = _translating(Inference.nuts)
    svi = _translating(Inference.svi)
    predict = _translating(Inference.predict)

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
            raise binding.ArgumentsError(f"{call}: {error}") from None
        for name, template in templates.items():
            has_data = any(isinstance(leaf, Slot) for leaf in pytree.tree_leaves(template))
            if has_data and bound.arguments.get(name) is None:
                bound.arguments[name] = pytree.tree_map_only(Slot, lambda _: None, template)
        return dict(zip(names, structure.flatten(bound.args, bound.kwargs), strict=True))


class PyroLibrary(Library[PyroSession]):
    """The methods of `PyroSession` are its attributes too, and share one default session."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _CALLS:
            return super().__getattr__(name)
        method: Callable[..., Any] = getattr(self._default_session(), name)
        return method

    def _wrapped(self, native: binding.NativeSession) -> PyroSession:
        return PyroSession(native, self._structures)


def _signature(method: AtenMethod) -> Procedure:
    symbols = {symbol: sympy.Symbol(size.name) for symbol, size in method.sizes.items()}

    def argument(name: str, node: fx.Node) -> Argument:
        value = node.meta["val"]
        extents = (size_expression(size).subs(symbols) for size in value.shape)
        shape = [int(extent) if extent.is_Integer else str(extent) for extent in extents]
        return Argument(name, str(value.dtype).removeprefix("torch."), shape)

    inputs, outputs = (
        [argument(*x) for x in own.items()] for own in (method.inputs, method.outputs)
    )
    return Procedure(method.name, inputs, outputs)


def assemble_pyro(
    captured: Sequence[Captured],
    facts: Mapping[str, Any],
    settings: Settings,
    progress: Progress | None,
) -> PyroLibrary:
    """`facts` becomes the description's key `pyro`."""
    extension = procedures.extension([_signature(method.aten) for method in captured], facts)
    sources = {**extension.sources, **routines.sources_for("".join(extension.sources.values()))}
    extensions = [*settings.extensions, replace(extension, sources=sources)]
    methods = [
        replace(m, aten=replace(m.aten, is_repeated=m.aten.name in _REPEATED)) for m in captured
    ]
    return assemble(PyroLibrary, methods, replace(settings, extensions=extensions), progress)

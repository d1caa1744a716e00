"""From a Pyro model to a library that fits it."""

import importlib.util
from dataclasses import replace
from typing import Any

import sympy
import torch
from torch import fx

from torchferry.api.library import Library
from torchferry.api.pipeline import Recipe, build
from torchferry.artifact.options import Options, Progress, as_arguments, check_choice
from torchferry.aten import AtenMethod
from torchferry.backends import BACKENDS
from torchferry.capture.compat import torch_lock
from torchferry.capture.compat.symbolic import size_expression
from torchferry.capture.export import Method
from torchferry.check.eager import EagerChecker
from torchferry.errors import UsageError
from torchferry.extras import how_to_install
from torchferry.lower import DECOMPOSITIONS, lower
from torchferry.programs.pyro import procedures
from torchferry.programs.pyro.session import PyroSession
from torchferry.runtime.schema import Argument, Procedure

_REPEATED = ("log_density", "pyro.jacobian", "pyro.sites", "pyro.elbo")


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


@torch_lock()
def compile_pyro(
    model: Any,
    args: Any,
    name: str = "model",
    dynamic_shapes: Any = None,
    guide: Any = None,
    *,
    kwargs: dict[str, Any] | None = None,
    precision: str = "float64",
    backend: str = "cpu",
    description: str | None = None,
    progress: Progress | None = None,
) -> Library[PyroSession]:
    """Compile a Pyro model, with samplers to fit it, and check it against Pyro on the examples.

    The tensors in `args` and `kwargs` are the data, and inputs at run time; other arguments are
    fixed. `dynamic_shapes` is as in torch.export, with upper bounds. `guide` is what `svi` fits:
    AutoNormal (the default), AutoMultivariateNormal, AutoDelta, or a reparameterised guide.
    """
    options = Options(name=name, description=description or "", backend=backend, progress=progress)
    check_choice("precision", precision, ("float64", "float32"))
    check_choice("backend", backend, [row.name for row in BACKENDS.values() if row.runs_samplers])
    if not callable(model):
        raise UsageError(f"a Pyro model is a function or a module, not {type(model).__name__}")
    if importlib.util.find_spec("pyro") is None:
        raise UsageError(f"compile_pyro needs Pyro: {how_to_install('pyro')}")
    from torchferry.programs.pyro.capture.model import capture_model

    options.say("Tracing the model")
    call = Method(as_arguments(args), kwargs, dynamic_shapes)
    dtype = getattr(torch, precision)
    captured, facts = capture_model(model, guide, call, dtype, DECOMPOSITIONS, lower)
    methods = [
        replace(one, aten=replace(one.aten, is_repeated=one.aten.name in _REPEATED))
        for one in captured
    ]
    extension = procedures.extension([_signature(method.aten) for method in methods], facts)
    recipe = Recipe(
        methods=methods,
        extensions=[extension],
        checker=EagerChecker(methods),
        session=PyroSession,
    )
    return build(recipe, options)

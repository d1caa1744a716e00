"""From a Pyro model to a library that fits it."""

import importlib.util
from typing import Any

import torch

from torchferry.artifact import options
from torchferry.artifact.artifact import Progress, Settings, silence
from torchferry.capture.compat import torch_lock
from torchferry.capture.export import Method
from torchferry.errors import UsageError
from torchferry.extras import how_to_install
from torchferry.lower import DECOMPOSITIONS, lower
from torchferry.programs.pyro.session import PyroLibrary, assemble_pyro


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
) -> PyroLibrary:
    """Compile a Pyro model, with samplers to fit it, and check it against Pyro on the examples.

    The tensors in `args` and `kwargs` are the data, and inputs at run time; other arguments are
    fixed. `dynamic_shapes` is as in torch.export, with upper bounds. `guide` is what `svi` fits:
    AutoNormal (the default), AutoMultivariateNormal, AutoDelta, or a reparameterised guide.
    """
    options.check_name("the model name", name)
    options.check_choice("precision", precision, ("float64", "float32"))
    # Chains on other threads would stay on the CPU, so draws would depend on the thread count.
    options.check_choice("backend", backend, ("cpu", "reference"))
    if not callable(model):
        raise UsageError(f"a Pyro model is a function or a module, not {type(model).__name__}")
    if importlib.util.find_spec("pyro") is None:
        raise UsageError(f"compile_pyro needs Pyro: {how_to_install('pyro')}")
    from torchferry.programs.pyro.capture.model import capture_model

    (progress or silence)("Tracing the model")
    call = Method(options.as_arguments(args), kwargs, dynamic_shapes)
    dtype = getattr(torch, precision)
    captured, facts = capture_model(model, guide, call, dtype, DECOMPOSITIONS, lower)
    settings = Settings(name, "" if description is None else str(description), backend=backend)
    return assemble_pyro(captured, facts, settings, progress)

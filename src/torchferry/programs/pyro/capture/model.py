"""Every method of a Pyro model's library, and the facts that its description needs."""

import contextlib
import inspect
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from pyro.infer import autoguide

from torchferry.aten import AtenMethod
from torchferry.capture.captured import Captured
from torchferry.capture.decompositions import Decompositions
from torchferry.capture.export import Method
from torchferry.errors import UnsupportedError, UsageError, reraised
from torchferry.programs.pyro.capture.density import Density
from torchferry.programs.pyro.capture.guides import Guide, GuideSampling
from torchferry.programs.pyro.capture.parameters import CollectParams, Parameter
from torchferry.programs.pyro.capture.predictive import predictive_methods
from torchferry.programs.pyro.capture.program import Function, Program, cause_of
from torchferry.programs.pyro.capture.runner import Runner
from torchferry.programs.pyro.capture.sites import Outline, OutlineHandler
from torchferry.programs.pyro.procedures import SVI

_BUILT_IN: dict[type, str] = {
    autoguide.AutoNormal: "normal",
    autoguide.AutoMultivariateNormal: "multivariate",
    autoguide.AutoDelta: "delta",
}
_INIT_SCALE = SVI.input("init_scale").default
MOST_LEARNED = 1000


def _is_plain(guide: Any, model: Function) -> bool:
    """A new automatic guide of the whole model, which differs from the default in scale alone."""
    if type(guide) not in _BUILT_IN or guide.prototype_trace is not None or guide.create_plates:
        return False
    initialising, wrapped = getattr(guide.model, "func", guide.model).args
    default = inspect.signature(type(guide)).parameters["init_loc_fn"].default
    return bool(wrapped == model and initialising.init_fn is default)


def _as_guide(guide: Any, model: Function) -> Function:
    if isinstance(guide, type) and issubclass(guide, autoguide.AutoGuide | autoguide.AutoMessenger):
        guide = guide(model)
    if isinstance(guide, type) or not callable(guide):
        raise UsageError(
            f"guide must be a Pyro guide or one of the AutoGuide classes, not {guide!r}"
        )
    if isinstance(guide, autoguide.AutoMessenger):
        raise UnsupportedError(
            f"{type(guide).__name__} runs inside the model, and cannot be traced"
        )
    function: Function = guide
    return function


def _unfitted(names: Iterable[str]) -> UnsupportedError:
    return UnsupportedError(
        f"nothing would fit the model's pyro.param {', '.join(map(repr, names))}. Give it a prior "
        "with pyro.sample; or pass a guide, such as guide=AutoNormal, for svi to fit it; or keep "
        'its present value, with pyro.poutine.block(model, hide_types=["param"])'
    )


def _blaming(what: str) -> contextlib.AbstractContextManager[None]:
    return reraised(UsageError, f"{what} fails in eager on the examples: ", cause_of)


def _survey(
    program: Program, prepares: bool
) -> tuple[Outline, dict[str, Parameter], dict[str, torch.Tensor]]:
    """Also all the parameters, and the values of the model's."""
    runner, data = Runner(program.dtype), [x.clone() for x in program.examples.values()]
    outlining, listing = OutlineHandler(runner), CollectParams(program.users_parameters)
    with program.isolated(prepares=prepares), runner.active(), listing:
        if program.guide is not None:
            with _blaming("the guide"), GuideSampling(runner).handling():
                program.call(program.guide, runner, data)
        with _blaming("the model"), outlining.handling(), CollectParams(()) as own:
            program.call(program.model, runner, data)
    observed = {id(outlining.sites[name]["value"]) for name in outlining.outline.observed}
    inputs = zip(program.examples, data, strict=True)
    outlining.outline.observations = [name for name, x in inputs if id(x) in observed]
    values = {name: outlining.values[name] for name in own.parameters}
    return outlining.outline, listing.parameters, values


def _refuse_stale_supports(guide: Any, outline: Outline, density: Density) -> None:
    """An automatic guide keeps the supports of its first call, which would be the examples'."""
    parts = guide.modules() if isinstance(guide, torch.nn.Module) else ()
    if not any(hasattr(part, "prototype_trace") for part in parts):
        return
    for name in outline.latents:
        if inputs := density.inputs_in[name]:
            raise UnsupportedError(
                f"the support of site {name!r} depends on the input {inputs[0]}, and this "
                f"{type(guide).__name__} would keep the examples'; write the guide by hand, or "
                "give the class AutoNormal, AutoMultivariateNormal or AutoDelta"
            )


def capture_model(
    model: Function,
    guide: Any,
    call: Method,
    dtype: torch.dtype,
    decompositions: Decompositions,
    try_lowering: Callable[[list[AtenMethod]], object],
) -> tuple[list[Captured], dict[str, Any]]:
    """A model that cannot be drawn from can still be fitted, so that is only a warning."""
    wanted = _as_guide(autoguide.AutoNormal if guide is None else guide, model)
    program = Program(model, None if _is_plain(wanted, model) else wanted, call, dtype)
    _, _, models_own = _survey(program, prepares=True)
    if models_own and program.guide is None:
        if guide is None:
            raise _unfitted(models_own)
        program = Program(model, wanted, call, dtype)  # the runtime's own guides fit only latents
        _survey(program, prepares=True)
    guide = program.guide
    outline, parameters, models_own = _survey(program, prepares=False)
    if not outline.latents and not (guide and parameters):
        raise UsageError("the model has no continuous latent site, so there is nothing to fit")
    is_small = sum(value.numel() for value in models_own.values()) <= MOST_LEARNED
    for name in models_own if guide and is_small else ():
        outline.learned[name] = parameters[name].holders if parameters[name].is_modules else []
    with _blaming("the model"):
        density = Density(program, outline, decompositions)
        captured = density.captured()
        latents = density.constrained(density.example, *program.examples.values())
    _refuse_stale_supports(guide, outline, density)
    outline.conditioned = density.conditioned
    facts: dict[str, Any] = {
        "guide": "traced" if guide else _BUILT_IN[type(wanted)],
        "init_scale": _INIT_SCALE if guide else getattr(wanted, "_init_scale", _INIT_SCALE),
        "latents": outline.given,
        "sites": list(density.sites),
        "observed": outline.observed,
        "prior": [],
        "conditional": [],
        "params": sorted(parameters) if guide else [],
        "model_params": sorted(models_own),
        "codes": density.codes,
    }
    try:
        if guide and not is_small:
            raise UnsupportedError(
                f"the model's own parameters have over {MOST_LEARNED} elements, "
                "too many for each draw of a fit to carry"
            )
        predictive = predictive_methods(program, outline, latents, decompositions)
        try_lowering([method.aten for method, _ in predictive.values()])
    except UnsupportedError as error:
        warnings.warn(f"the library will not be able to predict: {error}", stacklevel=3)
        predictive = {}
    for key, (method, names) in predictive.items():
        captured.append(method)
        facts[key] = names
    if guide is not None:
        with _blaming("the guide"):
            traced = Guide(program, outline, parameters, facts["sites"], decompositions)
            captured += traced.captured()
    return captured, facts

"""Fitting a compiled Pyro model, through its `pyro` procedures."""

# ruff: noqa: B905 (Python 3.9 has no strict zip)
from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from . import model
from .errors import ArgumentsError, Error, InputError
from .fallback import warn_caller
from .native import NativeSession
from .procedures import Wrap, default
from .pyro_convert import converted
from .pyro_fits import ConvergenceWarning, Fit, NutsFit, Prediction, Summarizer, SviFit
from .pyro_watcher import Watcher
from .tensor import Tensor, view_of
from .torch_tensors import like_inputs, wrap_like

__all__ = ["ConvergenceWarning", "Fit", "NutsFit", "Prediction", "SviFit"]


class PyroMethods:
    """Data go by position or by name. While a call runs, `progress` is told the share that is
    done; an exception in it, Ctrl-C or `cancel` ends the call. Without a `seed`, each call
    draws a new one, and its result's `seed` repeats it."""

    def __init__(
        self, session: NativeSession, wrap_for: Callable[[Iterable[object]], Wrap]
    ) -> None:
        description = session.description
        self._native, self._wrap_for, self._watcher = session, wrap_for, Watcher(session)
        self._schema = session.schema
        self._weights = session.model
        self._facts = description["pyro"]
        self._entries = {x["name"]: x for x in description["methods"] + description["procedures"]}
        self._data_names = [entry["name"] for entry in self._entries["pyro.origin"]["inputs"]]

    def log_density(self, /, *args: Any, **kwargs: Any) -> Any:
        """Of unconstrained `z` and the data: the log density, and its gradient."""
        inputs = self._entries["log_density"]["inputs"]
        z = args[0] if args else kwargs.pop(inputs[0]["name"], None)
        if z is None:
            raise ArgumentsError(f"log_density was not given input '{inputs[0]['name']}'")
        data, _ = self._data("log_density", args[1:], kwargs, inputs[1:])
        outputs = self._native.run("log_density", [converted(z, inputs[0]), *data])
        return self._densities(outputs, [z, *args, *kwargs.values()])

    def nuts(
        self,
        /,
        *data: object,
        warmup: int = default("pyro.nuts", "warmup"),
        draws: int = default("pyro.nuts", "draws"),
        chains: int = default("pyro.nuts", "chains"),
        seed: int | None = None,
        target_accept: float = default("pyro.nuts", "target_accept"),
        max_depth: int = default("pyro.nuts", "max_depth"),
        dense_mass: bool | None = None,
        start: object = None,
        progress: Callable[[float], object] | None = None,
        **named: object,
    ) -> NutsFit:
        """Sample the posterior with the No-U-Turn sampler.

        `start` is an earlier fit, whose chains go on with their step sizes and mass matrices, or
        unconstrained values in the shape [D] or [chains, D]. The mass matrix is diagonal unless
        `dense_mass` says otherwise, or the earlier fit's was dense. Divergences, a high R-hat and
        few effective samples each give a `ConvergenceWarning`.
        """
        if dense_mass is None:
            dense_mass = isinstance(start, NutsFit) and start.inverse_mass.shape[1] > 1
        seed = _or_new(seed)
        values, columns = self._data("nuts", data, named, earlier=start)
        run = {"warmup": warmup, "draws": draws, "chains": chains, "seed": seed, "data": values}
        tuning = {"target_accept": target_accept, "max_depth": max_depth, "dense_mass": dense_mass}
        inputs = {**run, **tuning, **_nuts_start(start)}
        own = self._run("pyro.nuts", inputs, progress, sites=self._facts["sites"])
        sites, wrap = own.pop("sites"), self._wrap_for([*data, *named.values(), start])
        fit = NutsFit(_wrapped(sites, wrap), Summarizer(self._weights, wrap), seed, columns)
        fit.divergences = own["diverging"].data.tobytes().count(1)
        fit.stats = _wrapped(own, wrap)
        for name in ("last_position", "last_step_size", "inverse_mass"):
            setattr(fit, name, fit.stats.pop(name))
        moves = {name: own[name] for name in self._schema.inputs["pyro.diagnose"] if name in own}
        latents = [sites[site] for site in self._facts["latents"]]
        self._diagnose(fit, "pyro.diagnose", max_depth=max_depth, latents=latents, **moves)
        return fit

    def svi(
        self,
        /,
        *data: object,
        steps: int | None = None,
        lr: float | None = None,
        seed: int | None = None,
        draws: int = default("pyro.svi", "draws"),
        guide: str | None = None,
        final_lr: float | None = None,
        particles: int = default("pyro.svi", "particles"),
        start: SviFit | None = None,
        progress: Callable[[float], object] | None = None,
        **named: object,
    ) -> SviFit:
        """Fit a guide, and draw from it.

        `guide` is "normal", "multivariate", "delta" or "traced"; by default, that of `start`, or
        the one that was compiled. It goes to the optimum, or raises an error. Given any of `steps`
        (2000), `lr` (0.01) and `final_lr`, it takes that many steps of Adam instead, at a rate
        that goes geometrically from `lr` to `final_lr`.
        """
        guide = self._chosen_guide(guide, start)
        is_adam = any(option is not None for option in (steps, lr, final_lr))
        if lr == 0:  # which the library would take as asking for the optimum
            raise InputError("lr: expected a number above 0")
        seed = _or_new(seed)
        values, columns = self._data("svi", data, named, earlier=start)
        inputs = {"particles": particles, "draws": draws, "seed": seed, "data": values}
        if is_adam:
            lr = self._schema.constants["pyro.adam_lr"] if lr is None else lr
            inputs.update(lr=lr, final_lr=lr if final_lr is None else final_lr)
        if steps is not None:
            inputs["steps"] = steps
        if start is not None:
            inputs["start"] = start.state
        groups = {name: self._facts[name] for name in ("sites", "params")}
        if guide == "traced":
            own = self._run("pyro.svi_traced", inputs, progress, **groups)
        else:
            own = self._run("pyro.svi", {**inputs, "guide": guide}, progress, **groups)
        wrap = self._wrap_for([*data, *named.values()])
        fit = SviFit(_wrapped(own["sites"], wrap), Summarizer(self._weights, wrap), seed, columns)
        fit.guide, fit.params = guide, _wrapped(_guide_params(guide, own), wrap)
        fit.losses, fit.state = wrap(own["losses"]), wrap(own["state"])
        if is_adam:
            self._diagnose(fit, "pyro.diagnose_adam", losses=fit.losses)
        return fit

    def predict(
        self,
        fit: Fit | Mapping[str, object] | None,
        /,
        *data: object,
        seed: int | None = None,
        draws: int | None = None,
        progress: Callable[[float], object] | None = None,
        **named: object,
    ) -> Prediction:
        """For each draw of a fit, one of every other site, in the shape [chains, draws, ...].

        With no fit, `draws` (1000) of every site from the prior, as one chain. Observations that
        the model can run without may be given, None or left out.
        """
        if "pyro.prior" not in self._entries:
            raise Error("this model cannot predict; compile_pyro gave the reason in a warning")
        needed, _ = self._data("predict", data, named, self._entries["pyro.prior"]["inputs"], fit)
        seed = _or_new(seed)
        if fit is None:
            inputs = {"seed": seed, "data": needed, **({} if draws is None else {"draws": draws})}
            own = self._run("pyro.predict_prior", inputs, progress, sites=self._facts["prior"])
            wrap = self._wrap_for([*data, *named.values()])
            return Prediction(_wrapped(own["sites"], wrap), seed)
        if draws is not None:
            raise InputError("draws: it is for the prior; a fit gives one for each of its own")
        samples = fit.samples if isinstance(fit, Fit) else fit
        if not isinstance(samples, Mapping):
            raise InputError(f"fit: expected a fit, its samples or None, got {type(fit).__name__}")
        if "pyro.predict" not in self._entries:
            return Prediction({}, seed)
        latents, first = [], list(self._schema.inputs["pyro.predict"]).index("latents")
        entries = self._entries["pyro.predict"]["inputs"][first:]
        for site, entry in zip(self._facts["latents"], entries):
            if site not in samples:
                raise InputError(f"fit: it has no draws of site {site!r}")
            latents.append(converted(samples[site], {**entry, "name": site}))
        inputs = {"seed": seed, "latents": latents, "data": needed}
        own = self._run("pyro.predict", inputs, progress, sites=self._facts["conditional"])
        wrap = self._wrap_for([*data, *named.values(), *samples.values()])
        return Prediction(_wrapped(own["sites"], wrap), seed)

    def cancel(self) -> None:
        """End a running `nuts`, `svi` or `predict`, which raises an error. Any thread may ask."""
        self._watcher.cancel()

    def _run(
        self,
        name: str,
        inputs: Mapping[str, object],
        progress: Callable[[float], object] | None = None,
        **groups: Sequence[str],
    ) -> dict[str, Any]:
        outputs = self._watcher.run(name, self._schema.pack(name, **inputs), progress)
        return self._schema.unpack(name, outputs, **groups)

    def _densities(self, outputs: list[Tensor], given: Sequence[object]) -> Any:
        return tuple(map(self._wrap_for(given), outputs))

    def _diagnose(self, fit: Fit, name: str, **inputs: object) -> None:
        fit.warnings = tuple(self._run(name, inputs)["warnings"].rstrip("\0").splitlines())
        for message in fit.warnings:
            warn_caller(message, ConvergenceWarning)

    def _chosen_guide(self, guide: str | None, start: SviFit | None) -> str:
        if start is not None and not isinstance(start, SviFit):
            raise InputError(f"start: expected a fit from svi, got {type(start).__name__}")
        if guide is None:
            guide = self._facts["guide"] if start is None else start.guide
        automatic = self._schema.inputs["pyro.svi"]["guide"].names
        choices = [*automatic, *["traced"] * ("pyro.svi_traced" in self._entries)]
        if guide not in choices:
            raise InputError(f"guide: expected one of {', '.join(choices)}, got {guide!r}")
        if start is not None and start.guide != guide:
            raise InputError(f"start: its guide is {start.guide!r}, not {guide!r}")
        return str(guide)

    def _data(
        self,
        call: str,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        inputs: Sequence[Mapping[str, Any]] | None = None,
        earlier: object = None,
    ) -> tuple[list[object], dict[str, list[Any]]]:
        """The values for `inputs`, which are some or, by default, all of the data; and the columns
        of those that are data frames, in the order that an `earlier` fit had them."""
        inputs = self._entries["pyro.origin"]["inputs"] if inputs is None else inputs
        given = self._by_name(call, args, kwargs)
        columns = dict(earlier.columns) if isinstance(earlier, Fit) else {}
        for name in (entry["name"] for entry in inputs):
            if given.get(name) is None:
                raise ArgumentsError(f"{call} was not given input '{name}'")
            if hasattr(given[name], "columns"):
                given[name] = _in_order(name, given[name], columns)
        return [converted(given[entry["name"]], entry) for entry in inputs], columns

    def _by_name(
        self, call: str, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> dict[str, object]:
        names = self._data_names
        if len(args) > len(names):
            raise ArgumentsError(
                f"{call}: expected the data ({', '.join(names)}), got {len(args)} arguments"
            )
        given = dict(zip(names, args))
        for name in kwargs:
            if name not in names:
                raise ArgumentsError(f"{call} has no input or option named {name!r}")
            if name in given:
                raise ArgumentsError(f"{call} was given input '{name}' twice")
        return {**given, **kwargs}


def _wrapped(tensors: Mapping[str, Tensor], wrap: Wrap) -> dict[str, Any]:
    return {name: wrap(tensor) for name, tensor in tensors.items()}


def _or_new(seed: int | None) -> int:
    """As from pyro.new_seed, which would have to wait for the session."""
    return random.SystemRandom().getrandbits(53) if seed is None else seed


def _in_order(name: str, frame: Any, columns: dict[str, list[Any]]) -> object:
    """The first frame that an input gets names its columns, unless they are only numbered."""
    own = list(frame.columns)
    if own == list(range(len(own))) or own == columns.setdefault(name, own):
        return frame
    for column in columns[name]:
        if own.count(column) != 1 or columns[name].count(column) != 1:
            raise InputError(f"{name}: expected one column named {column!r}, as the fit had")
    return frame[columns[name]]


def _nuts_start(start: Any) -> dict[str, object]:
    if isinstance(start, NutsFit):
        return {
            "start": start.last_position,
            "start_step_size": start.last_step_size,
            "start_inverse_mass": start.inverse_mass,
        }
    if start is None:
        return {}
    if isinstance(start, Fit):
        raise InputError("start: expected a fit from nuts, or unconstrained values")
    start = converted(start, {"name": "start", "dtype": "float64", "shape": ()})
    try:
        is_one_row = len(view_of(start, "float64", ())[2]) == 1
    except ValueError as error:
        raise InputError(f"start: {error}") from None
    if is_one_row:
        start = [start.tolist() if hasattr(start, "tolist") else list(start)]
    return {"start": start}


def _guide_params(guide: str, own: Mapping[str, Any]) -> dict[str, Tensor]:
    if guide == "traced":
        return dict(own["params"])
    loc, scale = own["loc"], own["scale"]
    if guide == "normal":
        return {"loc": loc, "scale": Tensor(scale, loc.shape, scale.dtype)}
    return {"loc": loc, "scale_tril": scale} if guide == "multivariate" else {"loc": loc}


class Model(PyroMethods, model.Model):
    """A model with threads of its own, which it can be fitted on. Calling it is `log_density`."""

    def __init__(self, session: NativeSession, description: dict[str, Any]) -> None:
        model.Model.__init__(self, session, description)
        PyroMethods.__init__(self, session, wrap_like)
        del vars(self)["log_density"]  # in favour of the one that converts its inputs

    def _densities(self, outputs: list[Tensor], given: Sequence[object]) -> Any:
        named = model.Outputs(like_inputs("log_density", outputs, given))
        vars(named).update(log_density=named[0], gradient=named[1])
        return named

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.log_density(*args, **kwargs)

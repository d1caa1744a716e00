"""Effect handlers that give a model's sites their values, and collect their log-probabilities."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from pyro.distributions import Delta, MaskedDistribution, Unit
from pyro.distributions.util import scale_and_mask
from pyro.poutine import Trace
from pyro.poutine.enum_messenger import EnumMessenger
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import biject_to

from torchferry.capture.compat import Phase, patched
from torchferry.capture.compat.make_fx import Size, example_of
from torchferry.capture.compat.symbolic import size_expression
from torchferry.errors import UnsupportedError, UsageError
from torchferry.programs.pyro.capture.runner import Runner
from torchferry.programs.pyro.capture.validation import Validity

Site = Any
"""One of Pyro's messages."""
Shape = tuple[Size, ...]
_WRAPPERS = ("Independent", "MaskedDistribution", "ExpandedDistribution")


@dataclass
class Outline:
    """What one run on the examples shows of a model."""

    latents: dict[str, int] = field(default_factory=dict)
    """The continuous ones, with their ranks."""
    discrete: list[str] = field(default_factory=list)
    observed: list[str] = field(default_factory=list)
    observations: list[str] = field(default_factory=list)
    """The inputs that are observed as they are."""
    conditioned: list[str] = field(default_factory=list)
    """The observed sites whose values are the same on every call."""
    plate_depth: int = 0
    learned: dict[str, list[Tensor]] = field(default_factory=dict)
    """The model's parameters that a guide fits. They are reported as sites are, so that a
    prediction gets them. One of a module comes with the tensors that hold it."""

    @property
    def given(self) -> list[str]:
        """What a prediction takes from a fit."""
        return [*sorted(self.latents), *sorted(self.learned)]


def is_deterministic(site: Site) -> bool:
    """`poutine.reparam` makes its sites as `pyro.deterministic` does, but does not say so."""
    fn = site["fn"]
    is_free = isinstance(fn, MaskedDistribution) and fn._mask is False
    return bool(site["infer"].get("_deterministic")) or (
        is_free and isinstance(fn.base_dist, Delta)
    )


def discrete_source(name: str) -> str:
    return f"the discrete site {name!r}"


def is_factor(site: Site) -> bool:
    return isinstance(site["fn"], Unit)


def refusal(site: Site, problem: str) -> UnsupportedError:
    fn = site["fn"]
    while hasattr(fn, "base_dist") and type(fn).__name__ in _WRAPPERS:
        fn = fn.base_dist
    return UnsupportedError(f"site {site['name']!r} ({type(fn).__name__}) {problem}")


@contextlib.contextmanager
def _noting(site: Site) -> Iterator[None]:
    """Puts the site's name on whatever goes wrong inside."""
    try:
        yield
    except Exception as error:
        error.add_note(str(refusal(site, "")).rstrip())
        raise


class Handler(Messenger):
    """Refuses what no method can hold, and puts the site's name on whatever else goes wrong."""

    def __init__(self, runner: Runner) -> None:
        super().__init__()
        self.runner = runner
        self.sites: dict[str, Site] = {}
        self.values: dict[str, Tensor] = {}
        """Of the sites and the parameters."""

    def choose(self, site: Site) -> None:
        """Before the site is sampled."""

    def collect(self, site: Site) -> None:
        """After it has its value."""

    @contextlib.contextmanager
    def handling(self) -> Iterator[None]:
        with patched(Phase.PYRO_HANDLER), self:
            yield

    def _pyro_sample(self, site: Site) -> None:
        name, fn = site["name"], site["fn"]
        if site_is_subsample(site):
            asked = fn.size if fn.subsample_size is None else fn.subsample_size
            if site["value"] is not None or size_expression(asked) != size_expression(fn.size):
                raise UnsupportedError(
                    f"the plate {name!r} subsamples; give it only its size, and all the data"
                )
            return
        if name in self.sites:
            raise UsageError(f"there are two sites called {name!r}")
        if not isinstance(fn, torch.distributions.Distribution):
            raise refusal(site, "is not built on a PyTorch distribution")
        if site["args"] or site["kwargs"]:
            extra = ", ".join(site["kwargs"]) or "a positional argument"
            raise refusal(
                site,
                f"is given {extra}, which no density takes; "
                "observe with obs=, and repeat with pyro.plate or .expand",
            )
        with _noting(site), self.runner.at_site(site["name"]):
            self.choose(site)

    def _pyro_post_sample(self, site: Site) -> None:
        if not site_is_subsample(site):
            with _noting(site), self.runner.at_site(site["name"]):
                site["value"] = self.values[site["name"]] = torch.as_tensor(site["value"])
                self.sites[site["name"]] = site
                self.collect(site)

    def _pyro_post_param(self, site: Site) -> None:
        self.values.setdefault(site["name"], site["value"].clone())


class LogProbHandler(Handler):
    """Fills a trace with each site's log-probability."""

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self.trace = Trace()
        self.trusted: set[str] = set()
        """The sites whose values are in their supports by construction."""
        self.finite: list[Tensor] = []
        """The observations that are checked throughout."""

    def collect(self, site: Site) -> None:
        name, fn, value = site["name"], site["fn"], site["value"]
        if is_deterministic(site):
            return self.runner.attribute(name, value)
        validity = Validity(self.runner, name, fn, site["mask"])
        if isinstance(scale := site["scale"], Tensor) and self.runner.is_data(scale):
            self.runner.require(
                scale >= 0, f"site {name!r}: expected a poutine.scale of at least 0"
            )
        if not is_factor(site):
            validity.check_parameters()
            value = value if name in self.trusted else validity.checked(value)
            self.finite += [value] * validity.is_finite
        unscaled = validity.applied_to(fn.log_prob(value))
        log_prob = scale_and_mask(unscaled, scale, site["mask"])
        self.runner.attribute(name, log_prob)
        return self.trace.add_node(name, **site, log_prob=log_prob, unscaled_log_prob=unscaled)


class _EnumeratingAll(EnumMessenger):
    """As Pyro's NUTS does, whether or not the model asks for it."""

    def _pyro_sample(self, site: Site) -> None:
        if getattr(site["fn"], "has_enumerate_support", False) and site["value"] is None:
            site["infer"] |= {"enumerate": "parallel", "expand": False, "num_samples": None}
            with _noting(site):
                super()._pyro_sample(site)
        elif site["value"] is not None or site["infer"].pop("enumerate", None) is None:
            super()._pyro_sample(site)


class Joint(LogProbHandler):
    """Enumerates the discrete latents, and asks a subclass for the continuous ones."""

    def __init__(self, runner: Runner, outline: Outline) -> None:
        super().__init__(runner)
        self._outline = outline

    def latent(self, site: Site, shape: Shape) -> Tensor:
        raise NotImplementedError

    @contextlib.contextmanager
    def handling(self) -> Iterator[None]:
        first = -1 - self._outline.plate_depth
        enumerating = _EnumeratingAll(first) if self._outline.discrete else contextlib.nullcontext()
        with super().handling(), enumerating:
            yield

    def choose(self, site: Site) -> None:
        name, fn = site["name"], site["fn"]
        if "_enumerate_dim" in site["infer"]:
            self.trusted.add(name)
            self.runner.mark(site["value"], discrete_source(name))
        if site["value"] is None:
            if name not in self._outline.latents:
                raise refusal(site, "is not there on every run")
            shape = (*fn.batch_shape, *fn.event_shape)
            enumerated_dims = len(shape) - self._outline.latents[name]
            site["value"] = self.latent(site, shape[enumerated_dims:])


class Unconstrained(Joint):
    """The transforms are made in each run, since a support may depend on data or on a latent."""

    def __init__(
        self, runner: Runner, outline: Outline, free: Callable[[str, Shape], Tensor]
    ) -> None:
        super().__init__(runner, outline)
        self._free = free
        self.jacobians: list[Tensor] = []

    def latent(self, site: Site, shape: Shape) -> Tensor:
        transform = biject_to(site["fn"].support)
        free = self._free(site["name"], transform.inverse_shape(shape))
        value: Tensor = transform(free)
        if value.dim() != len(shape):
            raise refusal(site, "has a support that depends on a discrete site")
        self.jacobians.append(transform.log_abs_det_jacobian(free, value).sum())
        self.trusted.add(site["name"])
        return value


class Guided(Joint):
    def __init__(self, runner: Runner, outline: Outline, given: Mapping[str, Tensor]) -> None:
        super().__init__(runner, outline)
        self._given = given
        for name in given:
            if name in outline.discrete or name in outline.observed:
                fate = "summed out" if name in outline.discrete else "observed"
                raise UsageError(f"the guide samples the site {name!r}, which is {fate}")

    def latent(self, site: Site, shape: Shape) -> Tensor:
        name = site["name"]
        if name not in self._given:
            raise UsageError(f"the guide does not sample the latent site {name!r}")
        if tuple(self._given[name].shape) != shape:
            in_model, in_guide = (
                list(map(example_of, one)) for one in (shape, self._given[name].shape)
            )
            raise UsageError(
                f"site {name!r} has the shape {in_model} in the model, and {in_guide} in the guide"
            )
        return self._given[name]


class OutlineHandler(Handler):
    """Needs no sampler: each latent is at the middle of its support, or at its first value."""

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self.outline = Outline()

    def choose(self, site: Site) -> None:
        name, fn, outline = site["name"], site["fn"], self.outline
        depths = (-frame.dim for frame in site["cond_indep_stack"] if frame.vectorized)
        outline.plate_depth = max([outline.plate_depth, *depths])
        if site["value"] is not None:
            if not (is_deterministic(site) or is_factor(site)):
                outline.observed.append(name)
        elif fn.has_enumerate_support:
            outline.discrete.append(name)
            site["value"] = fn.enumerate_support()[0]
        else:
            try:
                transform = biject_to(fn.support)
            except NotImplementedError:
                problem = "is latent, and can be neither summed out nor made unconstrained"
                raise refusal(site, problem) from None
            shape = (*fn.batch_shape, *fn.event_shape)
            outline.latents[name] = len(shape)
            site["value"] = transform(torch.zeros(transform.inverse_shape(shape)))

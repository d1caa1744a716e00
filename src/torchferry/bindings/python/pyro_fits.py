"""What fitting a Pyro model gives."""

# ruff: noqa: B905 (Python 3.9 has no strict zip)
from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from .native import NativeModel
from .procedures import Wrap
from .pyro_convert import converted
from .tensor import Tensor, view_of

_FORMATS = {
    **dict.fromkeys(("mean", "sd", "q5", "median", "q95"), "{:#.4g}"),
    "mcse_mean": "{:#.2g}",
    **dict.fromkeys(("ess_bulk", "ess_tail"), "{:.0f}"),
    "r_hat": "{:.3f}",
}


class ConvergenceWarning(UserWarning):
    """A fit's draws may not be from the posterior, or are too few to summarise it."""


class Prediction(dict[str, Any]):
    """By site, draws in the shape [chains, draws, ...]."""

    seed: int | None
    """Given as `seed=`, it repeats the call."""

    def __init__(self, draws: Mapping[str, Any], seed: int | None = None) -> None:
        super().__init__(draws)
        self.seed = seed


def _elements(tensor: Any) -> list[Any]:
    rows = [tensor.tolist()]
    for _ in tensor.shape:
        rows = list(itertools.chain.from_iterable(rows))
    return rows


class Summary(dict[str, dict[str, Any]]):
    """By site, then by statistic, a tensor in the site's shape. It prints as a table."""

    def __repr__(self) -> str:
        shown = {x: form for x, form in _FORMATS.items() if all(x in row for row in self.values())}
        rows = [["", *shown]]
        for site, statistics in self.items():
            places = itertools.product(*map(range, statistics["mean"].shape))
            labels = (f"{site}{list(place) or ''}" for place in places)
            columns = (map(form.format, _elements(statistics[x])) for x, form in shown.items())
            rows += map(list, zip(labels, *columns))
        first, *widths = (max(map(len, column)) for column in zip(*rows))
        return "\n".join(
            "  ".join([label.ljust(first), *map(str.rjust, cells, widths)])
            for label, *cells in rows
        )


class Summarizer:
    """It opens a session of its own, so a fit outlives the one that made it."""

    def __init__(self, model: NativeModel, wrap: Wrap) -> None:
        self._model, self._wrap = model, wrap

    def __call__(self, samples: Mapping[str, Any]) -> Summary:
        session, summary = self._model.session(), Summary()
        names = session.schema.outputs["pyro.summarize"]["table"].names
        for site, draws in samples.items():
            reals = converted(draws, {"name": site, "dtype": "float64", "shape": ()})
            chains, count, *shape = view_of(reals, "float64", ())[2]
            flat = (chains, count, math.prod(shape))
            is_ours = isinstance(reals, Tensor)
            reals = Tensor(reals, flat, "float64") if is_ours else reals.reshape(flat)
            table = session.call("pyro.summarize", {"samples": reals})["table"].data.tolist()
            summary[site] = {
                name: self._wrap(Tensor(table[column :: len(names)], shape, "float64"))
                for column, name in enumerate(names)
            }
        return summary


class Fit:
    """Draws from a posterior. A fit can be pickled."""

    samples: dict[str, Any]
    """By site, constrained, in the shape [chains, draws, ...]."""
    stats: dict[str, Any]
    """What the sampler did, under ArviZ's names, in the shape [chains, draws]."""
    divergences: int
    # These defaults serve fits that were pickled without them.
    seed: int | None = None
    """Given as `seed=`, it repeats the call."""
    warnings: tuple[str, ...] = ()
    """What the call warned of."""
    columns: Mapping[str, list[Any]] = MappingProxyType({})
    """By input, the columns of a data frame. Later frames are matched to them by name."""

    def __init__(
        self,
        samples: dict[str, Any],
        summarizer: Summarizer,
        seed: int,
        columns: Mapping[str, list[Any]],
    ) -> None:
        self.seed, self.columns = seed, columns
        self.samples, self.stats, self.divergences = samples, {}, 0
        self._summary: Summary | Summarizer = summarizer

    def summary(self, *sites: str) -> Summary:
        """Moments, quantiles, effective sample sizes and split R-hat, of these sites or of all."""
        for site in sites:
            if site not in self.samples:
                raise KeyError(f"no site is named {site!r}; there are {', '.join(self.samples)}")
        chosen = {site: self.samples[site] for site in sites or self.samples}
        if isinstance(self._summary, Summarizer):
            return self._summary(chosen)
        return Summary({site: self._summary[site] for site in chosen})

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """For `arviz.from_dict`, which before version 1 takes it as keyword arguments."""
        groups = {"posterior": self.samples, "sample_stats": self.stats}
        return {name: dict(group) for name, group in groups.items() if group}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_summary": self.summary()}  # the library stays behind

    def __repr__(self) -> str:
        chains, draws = next((x.shape[:2] for x in self.samples.values()), (0, 0))
        diverged = f"; {self.divergences} divergences" if self.stats else ""
        sites = ", ".join(self.samples)
        return f"<{type(self).__name__}: {chains} x {draws} draws of {sites}{diverged}>"


class NutsFit(Fit):
    last_position: Any
    """Of each chain, unconstrained: [chains, D]."""
    last_step_size: Any
    inverse_mass: Any
    """[chains, D, D] if it is dense; otherwise the diagonal, [chains, 1, D]."""


class SviFit(Fit):
    """Its samples are one chain of independent draws from the guide."""

    guide: str
    losses: Any
    """The negative ELBO, as estimated before each step. Once at the optimum, it repeats."""
    params: dict[str, Any]
    """A traced guide's, by name; otherwise `loc`, with `scale` or `scale_tril`."""
    state: Any
    """The parameters, flat and unconstrained."""

    def summary(self, *sites: str) -> Summary:
        """Without R-hat: independent draws would pass it, however bad the guide."""
        whole = super().summary(*sites).items()
        return Summary({site: {x: row[x] for x in row if x != "r_hat"} for site, row in whole})

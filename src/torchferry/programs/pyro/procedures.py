"""Bayesian inference in C, over the methods that a Pyro model compiles to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchferry.lower.routines import FOURIER, GAUSSIAN, SORTING
from torchferry.runtime.extension import Extension
from torchferry.runtime.modules import c_files
from torchferry.runtime.schema import (
    Argument,
    Enum,
    Interface,
    Procedure,
    choice,
    flag,
    group,
    integer,
    real,
    tensor,
    text,
)

_DOC = """\
In a library from `compile_pyro`. The same inputs give the same outputs, whatever the number of
threads; another instruction set rounds differently. All answer to `session_cancel` and
`session_progress`. Data outside a site's support, a start or a loss that is not finite, and a
search that does not converge give `TF_BAD_VALUE`.

The *data* are the inputs of the method `pyro.origin`, and the *predictors* those of `pyro.prior`.
`D`, the length of `pyro.origin`'s output, counts the unconstrained latent values; `P` counts a
guide's parameters. The method `log_density` takes `float64[D]` and the data, and gives the log
density, Jacobian included, and its gradient. A start whose first extent is 0 means none.

The description's `pyro` has the user's names, in the outputs' order:

| Key | Meaning |
|---|---|
| `sites` | The continuous latent sites, the model's parameters, then the deterministic sites |
| `latents` | Those before the deterministic ones |
| `observed` | The observed sites |
| `prior`, `conditional` | What the two predictions give. If one is empty, its procedure is absent |
| `params`, `model_params` | A traced guide's parameters, and those that are the model's |
| `codes` | The data that are used as indices |
| `guide`, `init_scale` | The defaults of those inputs; `guide` may be `"traced"` |

With any `model_params`, `pyro.nuts` and `pyro.svi` refuse to run.
"""
GUIDE = Enum("guide", ("normal", "multivariate", "delta"))
COLUMN = Enum(
    "column", ("mean", "sd", "q5", "median", "q95", "mcse_mean", "ess_bulk", "ess_tail", "r_hat")
)
_MOST_DRAWS, _LARGEST = 10**9, 1e100
_LONGEST_NAMES = 500


def _reals(name: str, doc: str, *shape: int | str, **more: Any) -> Argument:
    return tensor(name, doc, "float64", *shape, **more)


_SEED = integer("seed", "")
_DRAWS = integer("draws", "Of each chain", 1, _MOST_DRAWS, default=1000)
_DATA, _PREDICTORS = group("data", "The data"), group("data", "The predictors")
_SITES = group("sites", "Each of `sites`, constrained: `[chains, draws, ...]`")
_STATISTICS = {
    name: tensor(name, "", dtype, "chains", "draws")
    for name, dtype in {
        **dict.fromkeys(("lp", "energy", "acceptance_rate", "step_size"), "float64"),
        **dict.fromkeys(("tree_depth", "n_steps"), "int64"),
        "diverging": "bool",
    }.items()
}
NUTS = Procedure(
    "pyro.nuts",
    [
        integer("warmup", "Transitions for tuning", 0, _MOST_DRAWS, default=500),
        _DRAWS,
        integer("chains", "", 1, 10_000, default=4),
        _SEED,
        real("target_accept", "", 2**-53, 1 - 2**-53, "between 0 and 1", default=0.8),
        integer("max_depth", "Of a trajectory's tree", 1, 20, default=10),
        flag("dense_mass", "Tunes a whole mass matrix", default=False),
        _reals("start", "Unconstrained", "starts", "D", default=()),
        _reals("start_step_size", "", "step_sizes", default=()),
        _reals("start_inverse_mass", "Diagonal or whole", "masses", "1 or D", "D", default=()),
        _DATA,
    ],
    [
        _reals("last_position", "", "chains", "D"),
        _reals("last_step_size", "", "chains"),
        _reals("inverse_mass", "`D` rows if it is dense", "chains", "1 or D", "D"),
        *_STATISTICS.values(),
        _SITES,
    ],
    "Samples the posterior with the No-U-Turn sampler. Chains take each start's rows in turn. "
    "For a warm start, pass an earlier run's first three outputs. The statistics are ArviZ's.",
)
_SVI_INPUTS = (
    integer("steps", "Of Adam; otherwise the length of `losses`", 0, _MOST_DRAWS, default=2000),
    real("lr", "Adam's first rate; or 0, to go to the optimum", 0, _LARGEST, "above 0", default=0),
    real("final_lr", "Its last, reached geometrically; 0 if `lr` is", 0, _LARGEST, default=0),
    integer("particles", "Draws for each step's gradient", 1, 10**6, default=1),
    replace(_DRAWS, doc="From the fitted guide, as one chain"),
    _SEED,
    _reals("start", "The `state` of an earlier run with the same guide", "0 or P", default=()),
)
_LOSSES = _reals("losses", "The negative ELBO, before each step", "steps")
_SVI_OUTPUTS = _LOSSES, _reals("state", "The parameters, flat and unconstrained", "P")
SVI = Procedure(
    "pyro.svi",
    [
        *_SVI_INPUTS,
        choice("guide", "", GUIDE, default="normal", fact="pyro.guide"),
        real(
            "init_scale", "", 1 / _LARGEST, _LARGEST, "above 0", default=0.1, fact="pyro.init_scale"
        ),
        _DATA,
    ],
    [
        *_SVI_OUTPUTS,
        _reals("loc", "The guide's mean, unconstrained", "D"),
        _reals("scale", "None, the deviations, or the Cholesky factor", "0, 1 or D", "D"),
        _SITES,
    ],
    "Fits an automatic guide, and draws from it. With no steps, it gives the start.",
)
SVI_TRACED = Procedure(
    "pyro.svi_traced",
    [*_SVI_INPUTS, _DATA],
    [*_SVI_OUTPUTS, _SITES, group("params", "Each of `params`, constrained")],
    "Fits the guide that was compiled, if there is one.",
)
PREDICT_PRIOR = Procedure(
    "pyro.predict_prior",
    [_SEED, replace(_DRAWS, doc="As one chain"), _PREDICTORS],
    [group("sites", "Each of `prior`: `[1, draws, ...]`")],
    "Draws from the prior.",
)
_LATENTS = group("latents", "Each of `latents`: `[chains, draws, ...]`")
PREDICT = Procedure(
    "pyro.predict",
    [_SEED, _LATENTS, _PREDICTORS],
    [group("sites", "Each of `conditional`: `[chains, draws, ...]`")],
    "Draws the other sites, once for each draw of a fit.",
)
_WARNINGS = text("warnings", "A line for each, to show the user", 1024)
DIAGNOSE = Procedure(
    "pyro.diagnose",
    [
        integer("max_depth", "As it was given", 1),
        *(_STATISTICS[name] for name in ("energy", "tree_depth", "diverging")),
        _LATENTS,
    ],
    [_WARNINGS],
    "Judges what `pyro.nuts` gave.",
)
DIAGNOSE_ADAM = Procedure("pyro.diagnose_adam", [_LOSSES], [_WARNINGS], "Judges a run of Adam.")
NEW_SEED = Procedure(
    "pyro.new_seed", [], [_SEED], "Gives a seed below 2⁵³, from the system's entropy."
)
SUMMARIZE = Procedure(
    "pyro.summarize",
    [_reals("samples", "", "chains", "draws", "values")],
    [_reals("table", "", "values", len(COLUMN.values), enum=COLUMN)],
    "Summarises one site. The last four columns are NaN for a constant or under 4 draws, and all "
    "are if a draw is not finite. The R-hat of a guide's draws says nothing.",
)
_ALWAYS = DIAGNOSE_ADAM, NEW_SEED, SUMMARIZE
INTERFACE = Interface(
    "pyro",
    [NUTS, SVI, SVI_TRACED, PREDICT_PRIOR, PREDICT, DIAGNOSE, *_ALWAYS],
    _DOC,
    constants={"adam_lr": 0.01},
    hides=["random"],  # each call takes a seed
)
MODULE = INTERFACE.c_module(c_files(Path(__file__).with_name("c")), [FOURIER, GAUSSIAN, SORTING])


def _stacked(arguments: Sequence[Argument], chains: int | str) -> list[Argument]:
    return [replace(one, shape=(chains, "draws", *one.shape)) for one in arguments]


def _procedures(methods: Mapping[str, Procedure], latent_count: int) -> Iterator[Procedure]:
    data, sites = methods["pyro.origin"].inputs, methods["pyro.sites"].outputs
    yield NUTS.filled(data=data, sites=_stacked(sites, "chains"))
    yield SVI.filled(data=data, sites=_stacked(sites, 1))
    if guide := methods.get("pyro.guide"):
        params = methods["pyro.params"].outputs
        yield SVI_TRACED.filled(data=data, sites=_stacked(guide.outputs, 1), params=params)
    if prior := methods.get("pyro.prior"):
        yield PREDICT_PRIOR.filled(data=prior.inputs, sites=_stacked(prior.outputs, 1))
    if given := methods.get("pyro.conditional"):
        latents, needed = given.inputs[:latent_count], given.inputs[latent_count:]
        drawn = _stacked(given.outputs, "chains")
        yield PREDICT.filled(latents=_stacked(latents, "chains"), data=needed, sites=drawn)
    yield DIAGNOSE.filled(latents=_stacked(sites[:latent_count], "chains"))
    yield from _ALWAYS


def _header(facts: Mapping[str, Any]) -> str:
    names = ", ".join(map(repr, facts["model_params"]))
    escaped = "".join(f"\\{byte:03o}" for byte in names[:_LONGEST_NAMES].encode())
    return (
        f"#define TF_PYRO_LATENTS {len(facts['latents'])}\n"
        f'#define TF_PYRO_MODEL_PARAMS "{escaped}"\n'
    )


def extension(methods: Sequence[Procedure], facts: Mapping[str, Any]) -> Extension:
    """`methods` are the signatures of the compiled ones."""
    procedures = _procedures({one.name: one for one in methods}, len(facts["latents"]))
    module = MODULE.plus({"pyro_model.h": _header(facts)})
    return Extension(INTERFACE, list(procedures), module, {"pyro": dict(facts)})

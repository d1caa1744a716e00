"""Bayesian inference in C, over the methods that a Pyro model compiles to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchferry.runtime.extension import Argument, Extension, Procedure, sources_in


def _reals(name: str, *shape: int | str) -> Argument:
    return Argument(name, "float64", shape)


def _integers(name: str, *shape: int | str) -> Argument:
    return Argument(name, "int64", shape)


def _stacked(arguments: Sequence[Argument], chains: int | str) -> list[Argument]:
    return [replace(one, shape=(chains, "draws", *one.shape)) for one in arguments]


_NUTS_INPUTS = (
    *map(_integers, ("warmup", "draws", "chains", "seed")),
    _reals("target_accept"),
    *map(_integers, ("max_depth", "dense_mass")),
    _reals("start", "starts", "D"),
    _reals("start_step_size", "step_sizes"),
    _reals("start_inverse_mass", "masses", "1 or D", "D"),
)
_STATISTICS = (
    *map(_reals, ("lp", "energy", "acceptance_rate", "step_size")),
    *map(_integers, ("tree_depth", "n_steps")),
    Argument("diverging", "bool"),
)
_NUTS_OUTPUTS = (
    _reals("last_position", "chains", "D"),
    _reals("last_step_size", "chains"),
    _reals("inverse_mass", "chains", "1 or D", "D"),
    *_stacked(_STATISTICS, "chains"),
)
_SVI_INPUTS = (
    _integers("steps"),
    *map(_reals, ("lr", "final_lr")),
    *map(_integers, ("particles", "draws", "seed")),
    _reals("start", "0 or P"),
)
_SVI_OUTPUTS = _reals("losses", "steps"), _reals("state", "P")
_WARNINGS = Argument("warnings", "uint8", (1024,))
_LONGEST_NAMES = 500


def _procedures(methods: Mapping[str, Procedure], latent_count: int) -> Iterator[Procedure]:
    data, sites = methods["pyro.origin"].inputs, methods["pyro.sites"].outputs
    yield Procedure(
        "pyro.nuts", [*_NUTS_INPUTS, *data], [*_NUTS_OUTPUTS, *_stacked(sites, "chains")]
    )
    yield Procedure(
        "pyro.svi",
        [*_SVI_INPUTS, _integers("guide"), _reals("init_scale"), *data],
        [*_SVI_OUTPUTS, _reals("loc", "D"), _reals("scale", "0, 1 or D", "D"), *_stacked(sites, 1)],
    )
    if guide := methods.get("pyro.guide"):
        outputs = [*_SVI_OUTPUTS, *_stacked(guide.outputs, 1), *methods["pyro.params"].outputs]
        yield Procedure("pyro.svi_traced", [*_SVI_INPUTS, *data], outputs)
    if prior := methods.get("pyro.prior"):
        inputs = [_integers("seed"), _integers("draws"), *prior.inputs]
        yield Procedure("pyro.predict_prior", inputs, _stacked(prior.outputs, 1))
    if given := methods.get("pyro.conditional"):
        latents, needed = given.inputs[:latent_count], given.inputs[latent_count:]
        inputs = [_integers("seed"), *_stacked(latents, "chains"), *needed]
        yield Procedure("pyro.predict", inputs, _stacked(given.outputs, "chains"))
    moves = _reals("energy"), _integers("tree_depth"), Argument("diverging", "bool")
    inputs = [_integers("max_depth"), *_stacked([*moves, *sites[:latent_count]], "chains")]
    yield Procedure("pyro.diagnose", inputs, [_WARNINGS])
    yield Procedure("pyro.diagnose_adam", [_reals("losses", "steps")], [_WARNINGS])
    yield Procedure("pyro.new_seed", [], [_integers("seed")])
    samples = _reals("samples", "chains", "draws", "values")
    yield Procedure("pyro.summarize", [samples], [_reals("table", "values", 9)])


def _header(facts: Mapping[str, Any]) -> str:
    names = ", ".join(map(repr, facts["model_params"]))
    escaped = "".join(f"\\{byte:03o}" for byte in names[:_LONGEST_NAMES].encode())
    return (
        f"#define TF_PYRO_LATENTS {len(facts['latents'])}\n"
        f'#define TF_PYRO_MODEL_PARAMS "{escaped}"\n'
    )


def extension(methods: Sequence[Procedure], facts: Mapping[str, Any]) -> Extension:
    """`methods` are the signatures of the compiled ones. The C also calls some kernel routines."""
    procedures = _procedures({one.name: one for one in methods}, len(facts["latents"]))
    sources = {**sources_in(Path(__file__).with_name("c")), "pyro_model.h": _header(facts)}
    return Extension(list(procedures), sources, {"pyro": dict(facts)})

"""What a fit accepts, and what it refuses."""

import inspect
import math
import pickle
import re

import numpy as np
import pandas
import pytest
import torch

import torchferry
from tests.support.pyro import linear
from torchferry.programs.pyro.procedures import INTERFACE, SVI

DATA, WIDER = linear.data(), linear.data(columns=6)
X, WALL, Y = DATA
QUICK = {"warmup": 20, "draws": 5, "seed": 3}
HOLED = Y.index_fill(0, torch.tensor(3), math.nan)
WALLED_OFF = linear.data(wall=-50.0)


def nuts(*data, **options):
    return lambda session: session.nuts(*(data or DATA), **options)


def svi(*data, **options):
    return lambda session: session.svi(*(data or DATA), **options)


REFUSALS = [
    ("no finite starting point", nuts(*WALLED_OFF)),
    ("no finite starting point", svi(*WALLED_OFF, guide="normal")),
    ("loss is not finite at step 1 of 2000", svi(*WALLED_OFF)),
    ("site 'y'", nuts(X, WALL, HOLED)),
    ("site 'y'", svi(X, WALL, HOLED)),
    ("site 'y'", svi(X, WALL, HOLED, guide="delta")),
    ("^x: .*100", nuts(*linear.data(rows=101))),
    ("^y: ", nuts(X, WALL, Y[:5])),
    ("^x: expected float64", nuts(X[0], WALL, Y)),
    ("^y: .*got str", nuts(X, WALL, "y")),
    ("^y: .*mask", nuts(X, WALL, np.ma.masked_invalid(HOLED.numpy()))),
    ("^y: .*mask", nuts(X, WALL, np.ma.masked_equal(np.arange(30), 3))),
    ("^x: .*mask", lambda s: s.predict(None, np.ma.masked_less(X.float().numpy(), 0))),
    ("^y: |site 'y'", nuts(X, WALL, pandas.Series([*range(29), None], dtype="Int64"))),
    ("^y: |site 'y'", nuts(X, WALL, pandas.Series(HOLED.tolist(), dtype="Float64"))),
    ("^y: .*complex", nuts(X, WALL, Y.cfloat())),
    ("nuts was not given input 'y'", nuts(X, WALL)),
    ("nuts was given input 'y' twice", nuts(y=Y)),
    (r"expected the data \(x, wall, y\), got 4", nuts(*DATA, 500)),
    ("no input or option named 'num_samples'", nuts(num_samples=10)),
    ("^warmup: expected 0 to", nuts(warmup=-1)),
    ("^draws: expected 1 to", nuts(draws=0)),
    ("^draws: expected integers", nuts(draws=2.5)),
    ("^chains: expected 1 to 10000, got 0", nuts(chains=0)),
    ("over a terabyte", nuts(chains=10_000, draws=10**9)),
    ("^seed: ", nuts(seed=2**64)),
    ("^seed: ", nuts(seed="1")),
    ("^target_accept: .*between 0 and 1", nuts(target_accept=1)),
    ("^target_accept: .*between 0 and 1", nuts(target_accept=math.nan)),
    ("^max_depth: expected 1 to 20", nuts(max_depth=21)),
    ("^progress: expected a function", nuts(progress=True)),
    ("^start: it has 2 latent values, but with these data there are 5", nuts(start=[0, 0])),
    ("^start: it has 0 latent values", nuts(start=[])),
    ("^start: .*not finite there", nuts(start=[0, math.inf, 0, 0, 0])),
    ("^start: .*got dict", nuts(start={"weights": X[0]})),
    ("^start: it has 5 latent values", lambda s: s.nuts(*WIDER, start=s.nuts(*DATA, **QUICK))),
    ("^start: expected a fit from nuts", lambda s: s.nuts(*DATA, start=s.svi(*DATA, steps=1))),
    ("^start: expected a fit from svi", lambda s: s.svi(*DATA, start=s.nuts(*DATA, **QUICK))),
    ("^start: it has 9 guide parameters", lambda s: s.svi(*WIDER, start=s.svi(*DATA, steps=1))),
    ("its guide is 'traced'", lambda s: s.svi(*DATA, guide="delta", start=s.svi(*DATA, steps=1))),
    ("^guide: expected one of normal, multivariate, delta, traced", svi(guide="AutoNormal")),
    ("^lr: expected a number above 0", svi(lr=0)),
    ("^final_lr: expected a number above 0", svi(final_lr=-1)),
    ("^particles: expected 1 to", svi(particles=0)),
    ("not finite at step .* smaller lr", svi(lr=1e6, guide="normal", seed=0)),
    ("^fit: expected a fit, its samples or None", lambda s: s.predict(X, WALL)),
    ("^fit: it has no draws of site 'rate/day'", lambda s: s.predict({}, *DATA)),
    ("^draws: it is for the prior", lambda s: s.predict({}, *DATA, draws=3)),
    ("^weights: ", lambda s: s.predict({"rate/day": [[1.0]], "weights": [1.0] * 4}, *DATA)),
    ("weights", lambda s: s.predict(s.nuts(*DATA, **QUICK), *WIDER)),
    ("predict was not given input 'x'", lambda s: s.predict(None, wall=WALL)),
    ("^z: ", lambda s: s.log_density([0.0], *DATA)),
]


@pytest.mark.parametrize(("message", "call"), REFUSALS, ids=[message for message, _ in REFUSALS])
def test_a_refusal_names_its_cause_and_leaves_the_session_usable(linear_library, message, call):
    with linear_library.session(threads=2) as session:
        before = session.nuts(*DATA, **QUICK)
        with pytest.raises(torchferry.InputError, match=message):
            call(session)
        assert torch.equal(session.nuts(*DATA, **QUICK).last_position, before.last_position)


@pytest.mark.parametrize(
    "spell",
    [
        torch.Tensor.tolist,
        torch.Tensor.float,
        torch.Tensor.long,
        lambda x: x.bfloat16().requires_grad_(),
        lambda x: x.numpy().astype(np.int16),
        lambda x: x.numpy().astype(">f8"),
        lambda x: torch.stack([x, x], -1)[..., 0],
        lambda x: (float, pandas.Series, pandas.DataFrame)[x.ndim](x.numpy()),
    ],
    ids=["list", "float32", "int64", "bfloat16", "int16", "big-endian", "strided", "pandas"],
)
def test_the_same_numbers_give_the_same_fit(session, spell):
    x, wall, y = X.round(), torch.tensor(64.0).double(), Y.round()
    fit = session.nuts(spell(x), y=spell(y), wall=spell(wall), **{**QUICK, "seed": np.int32(3)})
    assert torch.equal(fit.last_position, session.nuts(x, wall, y, **QUICK).last_position)


def test_help_shows_the_schemas_defaults(session):
    shown = str(inspect.signature(session.nuts))
    assert "warmup: 'int' = 500, draws: 'int' = 1000, chains: 'int' = 4" in shown
    assert "target_accept: 'float' = 0.8, max_depth: 'int' = 10" in shown
    steps, rate = SVI.input("steps").default, INTERFACE.constants["adam_lr"]
    assert f"`steps` ({steps}), `lr` ({rate})" in " ".join(session.svi.__doc__.split())


def test_new_pickles_name_the_module_that_stored_ones_do(session):
    fit, quick = session.nuts(*DATA, **QUICK), session.svi(*DATA, steps=0, draws=5)
    stored = pickle.dumps([fit, quick, session.predict(fit, X, WALL)], protocol=2)
    assert set(re.findall(rb"torchferry[\w.]*", stored)) == {b"torchferry.runtime.pyro_fits"}

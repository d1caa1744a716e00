"""Fits that the first release pickled and saved. Never write these files again."""

import pickle
import sys
from pathlib import Path

import pyro
import pyro.distributions as dist
import pytest
import torch

import torchferry
from tests.support.r import emitted, install, run_program
from tests.support.wheels import run, unpack
from torchferry.bindings.r.syntax import literal

HERE = Path(__file__).parent
Y = torch.tensor([0.5, 1.5, 1.0, 2.0])
MEANS = {"nuts": 1.2354858316582022, "svi": 0.3366463946099283}
DRAWS = {"nuts": (2, 20), "svi": (1, 20)}


def location(y):
    mu = pyro.sample("mu", dist.Normal(0.0, 3.0))
    with pyro.plate("n", 4):
        pyro.sample("y", dist.Normal(mu, 1.0), obs=y)


@pytest.fixture(scope="module")
def library():
    return torchferry.compile_pyro(location, (Y,), name="location")


def opened(name):
    return pickle.loads((HERE / f"{name}.pickle").read_bytes())


def predicted(library, name):
    """From the bare draws."""
    return library.predict(opened(name).samples, seed=1)["y"]


@pytest.mark.parametrize("name", MEANS)
def test_a_pickled_fit_summarises_predicts_and_goes_on(library, name):
    fit = pickle.loads(pickle.dumps(opened(name)))
    assert fit.samples["mu"].shape == DRAWS[name]
    assert fit.samples["mu"].mean().item() == pytest.approx(MEANS[name], rel=1e-12)
    assert fit.summary()["mu"]["mean"].item() == pytest.approx(MEANS[name], rel=1e-12)
    assert ("r_hat" in repr(fit.summary())) == (name == "nuts")
    assert (fit.seed, fit.warnings, dict(fit.columns)) == (None, (), {})
    if name == "nuts":
        assert len(fit.stats) == 7
        assert all(x.shape == DRAWS[name] for x in fit.stats.values())
    else:
        assert (len(fit.losses), list(fit.params)) == (50, ["loc", "scale"])

    y = library.predict(fit, seed=1)["y"]
    assert y.shape == (*DRAWS[name], 4)
    assert (y - fit.samples["mu"][..., None]).std() == pytest.approx(1, abs=0.25)
    later = getattr(library, name)(Y, start=fit, seed=0)
    assert later.samples["mu"].mean() == pytest.approx(5 / (4 + 1 / 9), abs=0.06)


def test_a_wheels_pickled_fit(library, tmp_path):
    site = unpack(library.package("wheel", out=tmp_path)[0], tmp_path / "site")
    program = f"""if True:
        import location, pickle
        with open({str(HERE / "wheel-nuts.pickle")!r}, "rb") as file, location.load() as model:
            fit = pickle.load(file)
            model.nuts({Y.tolist()}, start=fit, seed=0)
            print(*fit.summary()["mu"]["mean"].data, *model.predict(fit, seed=1)["y"].data)
    """
    mean, *y = map(float, run(sys.executable, "-c", program, cwd=site).split())
    assert mean == pytest.approx(MEANS["nuts"], rel=1e-12)
    assert y == pytest.approx(predicted(library, "nuts").flatten().tolist())


def test_fits_that_r_saved(library, tmp_path):
    (tmp_path / "Makevars").write_text("MODEL_FLAGS += -O0\n")
    arguments = ["--no-byte-compile", library.package("r", out=tmp_path)[1]]
    installed = install(arguments, tmp_path / "r", R_MAKEVARS_USER=str(tmp_path / "Makevars"))
    program = f"""
        model <- location::load_model()
        for (fit in readRDS({literal(str(HERE / "fits.rds"))})) {{
          stopifnot(any(grepl("r_hat", capture.output(fit))) == (fit$algorithm == "nuts"))
          emit(summary(fit)$mean)
          emit(predict(fit, seed = 1)$y)
          method <- if (fit$algorithm == "nuts") model$nuts else model$svi
          later <- method(c(0.5, 1.5, 1, 2), start = fit, seed = 0)
          stopifnot(abs(summary(later)$mean - 5 / (4 + 1 / 9)) < 0.06)
        }}
    """
    found = emitted(run_program(program, installed))
    for name, mean, y in zip(MEANS, found[::2], found[1::2], strict=True):
        assert mean.item() == pytest.approx(MEANS[name], rel=1e-12)
        torch.testing.assert_close(y, predicted(library, name))

"""A Pyro model's wheel gives what the library gives."""

import importlib
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

from tests.support.pyro import linear
from tests.support.wheels import interpreter, run, unpack

DATA = linear.data()


@pytest.fixture(scope="module")
def site(linear_library, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    return unpack(linear_library.package("wheel", out=folder)[0], folder / "site")


@pytest.mark.parametrize("version", ["3.9", "3.14t"])
def test_with_the_standard_library_alone(site, session, version):
    script = Path(__file__).parent / "fit_from_wheel.py"
    request = json.dumps({"site": str(site), "data": [x.tolist() for x in DATA]})
    flags = "-I", "-S", "-B", "-W", "error", "-X", "dev"
    report = json.loads(run(interpreter(version), *flags, script, input=request))

    fit = session.nuts(
        *DATA, start=session.nuts(*DATA.first(5), draws=10, seed=0), draws=50, seed=0
    )
    expected = {
        "nuts": fit.samples["weights"],
        "r_hat": fit.summary()["weights"]["r_hat"],
        "predict": session.predict(fit, *DATA.first(2), seed=0)["y"],
        "prior": session.predict(None, *DATA.first(2), draws=3, seed=0)["y"],
        "traced": session.svi(*DATA, steps=50, seed=0).params["scale"],
        "normal": session.svi(*DATA, steps=50, guide="normal", seed=0).params["scale"],
        "gradient": session.log_density([0] * 5, *DATA)[1],
    }
    assert report["found"] == {name: tensor.tolist() for name, tensor in expected.items()}
    assert report["printed"] == repr(fit.summary())
    assert "no finite starting point" in report["refusal"]
    assert tuple(report["warnings"]) == fit.warnings != ()
    assert report["present"] == []


def test_arviz_reads_a_wheels_fit(site, monkeypatch):
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        import arviz
    monkeypatch.syspath_prepend(site)
    with importlib.import_module("linear").load() as model:
        fit = model.nuts(*(x.numpy() for x in DATA), seed=0)
    read = arviz.from_dict(**fit.to_dict())
    np.testing.assert_allclose(arviz.rhat(read)["weights"], fit.summary()["weights"]["r_hat"])
    assert read.sample_stats["diverging"].dtype == bool


def test_mypy_accepts_right_calls_and_finds_wrong_ones(site):
    (site / "app.py").write_text(
        "import linear\n"
        "with linear.load() as model:\n"
        "    fit: linear.NutsFit = model.nuts([[1.0]], 9, y=[2.0], draws=10)\n"
        "    print(model.predict(fit, [[2.0]], 9)['y'], fit.summary(), fit.divergences + 1)\n"
        "    model.svi([[1.0]], 9, [2.0], start=fit)  # type: ignore[arg-type]\n"
    )
    run(sys.executable, "-m", "mypy", "--strict", "app.py", "linear", cwd=site)

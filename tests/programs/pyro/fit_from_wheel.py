"""Fits with the installed `linear` as an app would, and prints what it found."""

import importlib.util
import json
import pickle
import sys
import warnings

request = json.load(sys.stdin)
sys.path.insert(0, request["site"])

import linear  # noqa: E402

warnings.simplefilter("ignore", linear.ConvergenceWarning)
x, wall, y = request["data"]
with linear.load(threads=2) as model:
    earlier = pickle.loads(pickle.dumps(model.nuts(x[:5], wall, y[:5], draws=10, seed=0)))
    fit = model.nuts(x, y=y, wall=wall, start=earlier, draws=50, seed=0)
    found = {
        "nuts": fit.samples["weights"],
        "r_hat": fit.summary()["weights"]["r_hat"],
        "predict": model.predict(fit, x[:2], wall, seed=0)["y"],
        "prior": model.predict(None, x[:2], wall, draws=3, seed=0)["y"],
        "traced": model.svi(x, wall, y, steps=50, seed=0).params["scale"],
        "normal": model.svi(x, wall, y, steps=50, guide="normal", seed=0).params["scale"],
        "gradient": model([0, 0, 0, 0, 0], x, wall, y).gradient,
    }
    try:
        model.nuts(x, -50, y, seed=0)
    except linear.Error as error:
        refusal = str(error)

report = {
    "found": {name: tensor.tolist() for name, tensor in found.items()},
    "printed": repr(fit.summary()),
    "refusal": refusal,
    "warnings": fit.warnings,
    "present": [name for name in ("numpy", "torch", "pyro") if importlib.util.find_spec(name)],
}
json.dump(report, sys.stdout)

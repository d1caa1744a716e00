"""The procedures of docs/reference/procedures.md, on other targets and under sanitizers."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support import ROOT, needs
from tests.support.needs import runner_or_skip
from tests.support.pyro import linear
from tests.support.pyro.moments import assert_posterior
from torchferry import emulate
from torchferry.emulate import protocol
from torchferry.targets import TARGETS

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
DATA = linear.data(rows=9, columns=2, shared=0.5)
FLAGS = "-std=gnu11 -O0 -Wall -Wextra -Werror -fno-sanitize-recover=all -fwrapv -pthread"
WATCHED = "pyro_*.c", "session.c", "procedure.c", "pool.c", "model.c"


def call(name, *inputs):
    return emulate.Call(name, list(map(np.asarray, inputs)))


def nuts(warmup, draws, dense_mass, start=None):
    start = start or [np.empty([0] * rank) for rank in (2, 1, 3)]
    return call("pyro.nuts", warmup, draws, 3, 7, 0.8, 10, dense_mass, *start, *DATA)


def svi(name, *options, rates=(0.05, 0.01)):
    return call(name, 50, *rates, 2, 10, 7, np.empty(0), *options, *DATA)


_DRAWS = np.random.default_rng(0).uniform(0.5, 2, (2, 9, 3))
SHORT_CALLS = [
    nuts(0, 5, 0),
    nuts(0, 5, 1, [np.zeros((2, 3)), [0.3], 0.1 * np.eye(3)[None] + 0.01]),
    *(svi("pyro.svi", guide, 0.1) for guide in range(3)),
    svi("pyro.svi_traced"),
    call("pyro.predict", 7, _DRAWS[..., 0], _DRAWS[..., 1:], DATA.x),
    call("pyro.predict_prior", 7, 10, DATA.x),
    call("pyro.summarize", _DRAWS),
    call(
        "pyro.diagnose",
        2,
        _DRAWS[..., 0],
        [[2] * 9] * 2,
        _DRAWS[..., 0] > 1,
        _DRAWS[..., 0],
        _DRAWS[..., 1:],
    ),
    call("pyro.diagnose_adam", -np.arange(50.0)),
]
"""Too short for rounding to take chains apart, so they must give what they give here."""
SEARCHES = [
    *(svi("pyro.svi", guide, 0.1, rates=(0.0, 0.0)) for guide in (1, 2)),
    svi("pyro.svi_traced", rates=(0.0, 0.0)),
]


def assert_as_here(outputs, session):
    for one, theirs in zip(SHORT_CALLS, outputs, strict=False):
        for found, expected in zip(theirs, session.run_flat(one.method, one.inputs), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9, strict=True)


@pytest.mark.parametrize("target", ["ios-arm64", "android-armv7"])
def test_on_a_phones_binary(linear_library, session, target):
    runner = runner_or_skip(TARGETS[target])
    calls = [*SHORT_CALLS, nuts(150, 1500, 0), nuts(150, 1500, 1), SEARCHES[1]]
    outputs = runner.run(linear_library.build(target), "linear", calls).outputs
    assert_as_here(outputs, session)
    sites = linear_library.signature["pyro"]["sites"]
    np.testing.assert_allclose(outputs[-1][2][1:], DATA.posterior().mean, atol=1e-4)
    for theirs in outputs[len(SHORT_CALLS) : -1]:
        samples = dict(zip(sites, map(torch.from_numpy, theirs[-len(sites) :]), strict=True))
        assert_posterior(session, samples, DATA)


@pytest.fixture(scope="module")
def units(linear_library, tmp_path_factory):
    """What to link. Kernels are slow to instrument, and have their own tests: they are objects."""
    folder = tmp_path_factory.mktemp("units")
    for name, text in linear_library.sources.items():
        (folder / name).write_text(text)
    package, _ = linear_library.package("source", out=folder)
    weights = ",".join(map(str, next(package.rglob("linear.weights")).read_bytes()))
    definition = f"_Alignas(64) const unsigned char tf_embedded_weights[] = {{{weights}}};"
    (folder / "embedded.c").write_text(definition)
    watched = {path for name in WATCHED for path in folder.glob(name)}
    subprocess.run(
        [needs.tool("gcc"), *FLAGS.split(), "-c", *{*folder.glob("*.c")} - watched],
        cwd=folder,
        check=True,
    )
    driver = Path(emulate.__file__).parent / "c"
    own = driver / "driver.c", HERE / "linked_driver.c", ROOT / "tests/runtime/exact_memory.c"
    return [f"-I{folder}", f"-iquote{driver}", *watched, *own, *folder.glob("*.o")]


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_built_by_gcc_under_sanitizers(linear_library, session, units, sanitizers, tmp_path):
    launcher = needs.sanitized(sanitizers)
    wraps = "-Wl,--wrap=tf_os_allocate,--wrap=tf_os_release"
    command = ["gcc", *FLAGS.split(), f"-fsanitize={sanitizers}", *units, wraps, "-lm"]
    subprocess.run([*command, "-o", "driver"], cwd=tmp_path, check=True)

    calls = [*SHORT_CALLS, nuts(70, 10, 0), nuts(70, 10, 1), *SEARCHES]
    counts = {one["name"]: len(one["outputs"]) for one in linear_library.signature["procedures"]}
    (tmp_path / "request").write_bytes(protocol.session_request("", "", "", 2, calls, counts))
    command = [*launcher, "./driver"]
    options = {**os.environ, "ASAN_OPTIONS": "detect_leaks=0"}  # the driver keeps its tables
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=300, env=options)
    assert (result.returncode, result.stderr.decode()) == (0, "")
    assert_as_here(protocol.session_result(result.stdout, calls, counts).outputs, session)

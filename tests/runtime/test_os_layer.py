"""The OS layer, the imports and the linker's work, by running a probe on every target."""

import math
import os
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from tests.support.needs import runner_or_skip
from tests.support.platforms import AWKWARD_NAME, PROBE_WEIGHTS, build_probe
from torchferry.emulate import Call
from torchferry.errors import BuildError, UsageError
from torchferry.targets import TARGETS

OFFSETS = [0, 1, 4096, 16385, 65535, 65536, 131072 + 4096, len(PROBE_WEIGHTS) - 1]
IMPORTS = [
    *((math.acos, 0.5), (math.acosh, 1.5), (math.asin, 0.5), (math.asinh, 0.5)),
    *((function, 0.5) for function in (math.atan, math.atanh, math.cos, math.cosh, math.sin)),
    *((function, 0.5) for function in (math.sinh, math.tan, math.tanh, math.exp, math.expm1)),
    *((function, 0.75) for function in (math.log, math.log1p, math.log2, math.log10)),
    *((math.erf, 0.5), (math.erfc, 0.5)),
    *((lambda x, f=f: f(x, 0.375), 2.0) for f in (math.atan2, math.fmod, math.pow)),
    *((f, -3.5) for f in (math.floor, math.ceil, math.trunc, round) for _ in ("double", "float")),
    (math.sqrt, 2.0),
]


def call(method, *values):
    return Call(method, [np.array(values, np.float64)])


@pytest.fixture(scope="module", params=TARGETS)
def target(request):
    return TARGETS[request.param]


@pytest.fixture(scope="module")
def library(target, tmp_path_factory):
    return build_probe(target.name, tmp_path_factory.mktemp("probe") / AWKWARD_NAME)


@pytest.fixture(scope="module")
def answers(target, library):
    weights = library.with_name(AWKWARD_NAME)
    weights.write_bytes(PROBE_WEIGHTS)
    calls = {
        "deep": call("deep", 0),
        "threads": call("threads", 5, 0, 0),
        "seeds": call("seeds", 4, 0, 0, 0),
        "watch": call("watch", 2, 0, 0),
        "imports": call("imports", *(argument for _, argument in IMPORTS)),
        **{("mapped", offset): call("mapped", offset, 0) for offset in OFFSETS},
        **{("embedded", offset): call("embedded", offset, 0) for offset in OFFSETS},
    }
    runner, has_ended = runner_or_skip(target), threading.Event()

    def keep_rewriting():
        while not has_ended.wait(0.05):
            with weights.open("r+b") as file:
                file.write(PROBE_WEIGHTS[:1])

    writer = threading.Thread(target=keep_rewriting)
    if os.name == "nt":  # where nobody can write a file that is open
        del calls["watch"]
    else:
        writer.start()
    try:
        result = runner.run(library, "probe", list(calls.values()), weights)
    finally:
        has_ended.set()
    return {key: output.tolist() for key, (output,) in zip(calls, result.outputs, strict=True)}


def test_a_large_stack_frame_is_safe(answers):
    assert answers["deep"] == [42]


def test_entropy_is_fresh_and_wide(answers):
    assert len(set(answers["seeds"])) == 4
    assert min(answers["seeds"]) >= 0
    assert max(answers["seeds"]) > 2**40


@pytest.mark.skipif(os.name == "nt", reason="Windows lets nobody write the file")
def test_a_watch_tells_writes_from_quiet(answers):
    changes, timeouts, seconds = answers["watch"]
    assert changes == 2
    assert timeouts > 0
    assert seconds == pytest.approx(time.time(), abs=3600)


def test_threads_wait_wake_and_join(answers):
    count, processors, process = answers["threads"]
    assert count == 15
    assert 1 <= processors <= os.cpu_count()
    assert process > 0


@pytest.mark.parametrize(("others", "are_all_fast"), [("871", True), ("325", False), ("", True)])
def test_efficiency_cores_are_left_out(others, are_all_fast, tmp_path, monkeypatch):
    """qemu looks for every file under its prefix first."""
    android, allowed = TARGETS["android-arm64"], sorted(os.sched_getaffinity(0))
    launcher = runner_or_skip(android).launcher
    root = tmp_path / "root"
    for number in allowed:
        folder = root / f"sys/devices/system/cpu/cpu{number}"
        folder.mkdir(parents=True)
        (folder / "cpu_capacity").write_text(f"{1024 if number == allowed[0] else others}\n")
    (root / "lib").symlink_to(Path(launcher[launcher.index("-L") + 1], "lib"))
    monkeypatch.setenv("QEMU_LD_PREFIX", str(root))
    probe = build_probe(android.name, tmp_path)
    result = runner_or_skip(android).run(probe, "probe", [call("threads", 5, 0, 0)])
    assert result.outputs[0][0][1] == (len(allowed) if are_all_fast else 1)


def test_every_maths_import_is_the_function_of_its_name(answers):
    expected = [function(argument) for function, argument in IMPORTS]
    assert answers["imports"] == pytest.approx(expected, rel=1e-14)


def test_a_file_maps_from_any_offset(answers):
    for offset in OFFSETS:
        assert answers["mapped", offset] == [PROBE_WEIGHTS[offset], len(PROBE_WEIGHTS)]


def test_embedded_weights_are_whole_and_start_on_a_page(answers, target):
    for offset in OFFSETS:
        value, misalignment = answers["embedded", offset]
        assert value == PROBE_WEIGHTS[offset]
        assert misalignment % min(target.page_size, 16384) == 0


def test_a_missing_file_does_not_open(target, library):
    with pytest.raises(UsageError, match="the probe cannot open its weights"):
        runner_or_skip(target).run(library, "probe", [], library.with_name("absent"))


def test_a_crash_is_reported(target, library):
    with pytest.raises(BuildError, match=f"the {target.name} library crashed"):
        runner_or_skip(target).run(library, "probe", [call("crash", 8)])

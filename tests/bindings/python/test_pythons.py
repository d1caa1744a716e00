"""Wheels, installed by pip, on the oldest, the newest, the free-threaded and a 32-bit Python."""

import sys

import pytest
import torch

from tests.support.wheels import (
    LABELS,
    Toolbox,
    assert_matches,
    emulated_python,
    interpreter,
    perceptron,
    pip_install,
    run_script,
)

pytestmark = pytest.mark.slow

_RANDOM = torch.Generator().manual_seed(7)
ROWS, BATCH, OFFSET = (torch.randn(size, generator=_RANDOM) for size in [(2, 4), (80, 4), (3,)])


@pytest.fixture(scope="module", params=["3.9", "3.14", "3.14t", "armv7"])
def version(request):
    return request.param


@pytest.fixture(scope="module")
def report(version, toolbox_library, filed_library, toolbox_wheel, filed_wheel, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    if version == "armv7":
        folder = tmp_path_factory.mktemp("armv7")
        python = emulated_python("armv7", "android-armv7", folder)
        libraries = toolbox_library, filed_library
        wheels = [lib.package("wheel", "android-armv7", folder)[0] for lib in libraries]
        platform = "--platform", "android_24_armeabi_v7a", "--no-deps"
        pip_install(sys.executable, "--target", site, *platform, *wheels)
    else:
        python = interpreter(version)
        pip_install(python, "--target", site, toolbox_wheel, filed_wheel)
    request = {
        "site": str(site),
        "rows": ROWS.tolist(),
        "batch": BATCH.tolist(),
        "offset": OFFSET.tolist(),
    }
    return run_script("use_models.py", request, python)


def test_the_interpreter_is_the_one_meant_and_keeps_its_gil_setting(report, version):
    if version != "armv7":  # nothing else could load its library
        assert report["version"] == [int(part) for part in version.rstrip("t").split(".")]
    assert report["gil"] == (not version.endswith("t"))


def test_every_kind_of_input_matches_eager(report):
    assert len(report["inputs"]) == 6
    for result in report["inputs"].values():
        assert_matches(result, perceptron()(ROWS))


def test_threads_on_one_session_and_on_several_match_eager(report):
    eager = Toolbox()(BATCH, OFFSET)["scores"]
    assert [len(results) for results in report["threads"]] == [len(BATCH)] * 4
    for results in report["threads"]:
        for count, result in enumerate(results, start=1):
            assert_matches(result, eager[:count])


def test_threads_lose_no_update_of_the_state(report):
    assert report["total"] == [401, 801, 1201]


def test_closing_under_running_calls_ends_them_with_an_error(report):
    assert report["endings"] == ["the model is closed"]


def test_errors_and_labels_arrive_as_text(report):
    assert "10" in report["refusal"]
    assert report["labels"] == list(LABELS)

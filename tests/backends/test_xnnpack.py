"""The xnnpack back end, against Debian's build of 2022 and the one in the executorch wheel."""

import ctypes
import mmap
import os
import signal
from pathlib import Path

import pytest
import torch
from torch import nn

import torchferry
from tests.support import needs
from tests.support.layers import compiled, inputs, spoilt, steps_on_backend
from tests.support.llm_models import greedy, tiny
from tests.support.needs import runner_or_skip
from tests.support.oracle import assert_matches
from tests.support.source import run
from torchferry.formats import read_library
from torchferry.targets import TARGETS

PRODUCTS_WITH_ONE_MATRIX = 14
EXECUTORCH_LIBRARY = "libexecutorch_backend_xnnpack.so"
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("debians")]


@pytest.fixture(scope="module")
def debians():
    return needs.xnnpack()


@pytest.fixture(params=["debian", "executorch"])
def build(request, debians):
    if request.param == "debian":
        return debians
    return needs.fetched("executorch/.ready").parent / "executorch/lib" / EXECUTORCH_LIBRARY


@pytest.fixture(scope="module")
def layers():
    return compiled("xnnpack")


@pytest.fixture(scope="module")
def language_model():
    model = tiny("phi3")
    return model, torchferry.compile_llm(model, context=128, backend="xnnpack")


def faulty(fault, folder):
    source, out = Path(__file__).with_name("faulty_xnnpack.c"), folder / f"{fault}.so"
    linked = ("-Wl,--no-as-needed", "-lXNNPACK", "-ldl")
    packages = "libxnnpack-dev libpthreadpool-dev"
    gcc = needs.compiler("gcc", *linked, header="xnnpack.h", packages=packages)
    run(gcc, "-shared", "-fPIC", f"-D{fault}", source, *linked, "-o", out)
    return out


def check_call(session, model, arguments, on_backend=PRODUCTS_WITH_ONE_MATRIX):
    assert_matches(session(*arguments), model(*arguments))
    assert steps_on_backend(session._native.runners("forward")) == on_backend


def thread_count():
    return len(os.listdir("/proc/self/task"))


@pytest.mark.parametrize("threads", [1, 3])
def test_every_kind_of_layer_matches_eager_as_sizes_change(layers, build, threads):
    model, lib = layers
    session = lib.session(threads=threads, backend_library=build)
    for sizes in [(), (), (1, 8, 9, 1), (3, 24, 23, 80), (3, 9, 24, 7), ()]:
        check_call(session, model, inputs(*sizes))
    assert (session.backend, session.backend_notice) == ("xnnpack", None)


def test_nan_and_infinity_come_out_as_in_eager(layers, build):
    model, lib = layers
    session = lib.session(backend_library=build)
    check_call(session, model, spoilt(inputs()), on_backend=0)
    check_call(session, model, inputs())


def test_subnormal_numbers_are_not_taken_for_zero(build):
    """As an input, as a weight, and as the product of two numbers that are not."""
    weights = [torch.randn(16, 16) * scale for scale in (1e30, 1e-39, 1e-20, 1)]

    def products(*rows):
        return [x @ weight for x, weight in zip(rows, weights, strict=True)]

    lib = torchferry.compile(products, tuple(torch.randn(4, 5, 16)), backend="xnnpack")
    session = lib.session(threads=2, backend_library=build)
    rows = [torch.randn(5, 16).relu() * scale for scale in (1e-39, 1e30, 3e-20, 1)]
    check_call(session, products, rows, on_backend=1)


def test_a_session_switches_off_and_on_and_between_builds(layers, build):
    model, lib = layers
    session = lib.session(threads=2)
    check_call(session, model, inputs())
    session.use_backend("cpu")
    check_call(session, model, inputs(), on_backend=0)
    without = thread_count()
    session.use_backend("xnnpack", build)
    check_call(session, model, inputs())
    assert thread_count() == without + 1


def test_a_forked_child_does_without_the_threads(layers, build):
    model, lib = layers
    session, arguments = lib.session(threads=2, backend_library=build), inputs()
    expected = session(*arguments)
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            assert_matches(session(*arguments), expected)
            assert steps_on_backend(session._native.runners("forward"))
            session.close()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    check_call(session, model, arguments)


def test_nothing_is_read_past_the_callers_input(layers, tmp_path):
    model, lib = layers
    session = lib.session(backend_library=faulty("READS_EXTRA_BYTES", tmp_path))

    def before_a_hole(tensor):
        end = -(-tensor.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        memory = torch.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), dtype=torch.uint8)
        hole = ctypes.c_void_p(memory.data_ptr() + end)
        assert ctypes.CDLL(None).mprotect(hole, mmap.PAGESIZE, 0) == 0
        return memory[end - tensor.nbytes : end].view(tensor.dtype).view_as(tensor).copy_(tensor)

    check_call(session, model, [before_a_hole(tensor) for tensor in inputs()])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("UNSUPPORTED", "xnn_initialize returned 5, unsupported hardware"),
        ("CLAMPS_SUMS", "self-test of a linear layer, its sums are wrong"),
        ("HIDES_NAN", "self-test of a linear layer, it hides a NaN"),
    ],
)
def test_an_incompatible_library_is_refused(layers, tmp_path, fault, message):
    with pytest.raises(torchferry.BackendError, match=f"{fault}.so is not a compatible.*{message}"):
        layers[1].session(backend_library=faulty(fault, tmp_path))


def test_a_file_that_is_not_xnnpack_is_refused_and_the_session_lives_on(layers, tmp_path):
    model, lib = layers
    (tmp_path / "text.so").write_text("not a library\n" * 100)
    (tmp_path / "cut.so").write_bytes(needs.xnnpack().read_bytes()[:100_000])
    (tmp_path / "empty.so").touch()
    os.mkfifo(tmp_path / "pipe.so")
    reasons = {
        tmp_path / "absent.so": "No such file",
        tmp_path / "text.so": "invalid ELF header",
        tmp_path / "cut.so": "cut short",
        tmp_path / "empty.so": "empty",
        tmp_path / "pipe.so": "not a file",
        tmp_path: "not a file",
        "libm.so.6": "has no function xnn_initialize",
    }
    session = lib.session()
    for path, reason in reasons.items():
        with pytest.raises(torchferry.BackendError, match=f"{path}.*{reason}"):
            session.use_backend("xnnpack", path)
        assert session.backend == "cpu"
    check_call(session, model, inputs(), on_backend=0)


def test_the_variable_names_the_library_unless_the_caller_does(layers, monkeypatch):
    monkeypatch.setenv("TORCHFERRY_XNNPACK", "/absent/libXNNPACK.so")
    with pytest.raises(torchferry.BackendError, match=r"/absent/.*TORCHFERRY_XNNPACK names"):
        layers[1].session()
    assert layers[1].session(backend_library=needs.xnnpack()).backend == "xnnpack"


@pytest.mark.filterwarnings("ignore::torchferry.FallbackWarning")
def test_a_failure_in_mid_call_is_reported_and_changes_no_result(layers, tmp_path):
    model, lib = layers
    library = faulty("FAILS_LATER", tmp_path)
    session = lib.session(backend_library=library)
    ctypes.c_int.in_dll(ctypes.CDLL(str(library)), "runs_left").value = 9
    check_call(session, model, inputs(), on_backend=0)
    assert session.backend == "cpu"
    assert "xnn_invoke_runtime returned 6, out of memory" in session.backend_notice


def test_only_an_xnnpack_build_imports_the_loader(layers):
    plain = torchferry.compile(nn.Linear(3, 2), (torch.randn(1, 3),))
    loader = {"dlopen", "dlsym", "dlerror", "getenv"}
    assert loader <= set(read_library(layers[1].build()).imports)
    assert not loader & set(read_library(plain.build()).imports)


def test_a_language_model_keeps_its_tokens_across_a_switch(build, language_model):
    model, lib = language_model
    session, prompt = lib.session(backend_library=build), list(range(5, 50))
    expected = greedy(model, prompt, 16)
    assert session.generate_ids(prompt, max_tokens=16, temperature=0) == expected
    assert steps_on_backend(session._native.runners("forward"))
    session.use_backend("cpu")
    longer = prompt + expected[:8]
    assert session.generate_ids(longer, max_tokens=8, temperature=0) == expected[8:]


def test_an_android_build_runs_on_debians_xnnpack_for_arm64(monkeypatch):
    folder = needs.fetched("arm64/.ready").parent / "usr/lib/aarch64-linux-gnu"
    runner = runner_or_skip(TARGETS["android-arm64"])
    # Unpacked and not installed, it finds its own dependencies only in this way.
    monkeypatch.setattr(type(runner), "_environment", lambda _: {"LD_LIBRARY_PATH": f".:{folder}"})
    model = nn.Sequential(nn.Conv2d(16, 16, 3, groups=16), nn.Conv2d(16, 5, 2), nn.Linear(3, 2))
    lib = torchferry.compile(model.eval(), (torch.randn(1, 16, 6, 6),), backend="xnnpack")
    report = lib.verify(
        "android-arm64", inputs=torch.randn(1, 16, 6, 6), backend_library=folder / "libXNNPACK.so.0"
    )
    assert [step.backend for step in report.steps].count("xnnpack") == 3

"""Choosing, switching and seeing a back end from Python, and the seam's promises."""

import ctypes
import re
import threading
import warnings

import pytest
import torch

import torchferry
from tests.support.fickle import NOTICE, Tally, lucky, tally_library, unlucky
from tests.support.oracle import assert_matches
from torchferry import BackendError, FallbackWarning, InputError, UsageError, emulate, targets
from torchferry.emulate.metal import Device

pytestmark = pytest.mark.filterwarnings("error::torchferry.FallbackWarning")


@pytest.fixture(scope="module")
def lib():
    with tally_library() as library:
        yield library


def test_a_failure_in_mid_run_warns_once_and_changes_no_answer(lib):
    eager, session, on_cpu = Tally(), lib.session(), lib.session(backend="cpu")
    on_cpu.seed(session.initial_seed())
    assert (session.backend, session.backend_notice) == ("fickle", None)
    with pytest.warns(FallbackWarning, match=NOTICE) as heard:
        for x in lucky() + 1, unlucky(), unlucky(), lucky():
            total, noise = session(x)
            assert_matches(total, eager(x)[0])
            assert torch.equal(noise, on_cpu(x)[1])
    assert [warning.filename for warning in heard] == [__file__]
    assert (session.backend, session.backend_notice) == ("cpu", NOTICE)
    assert (on_cpu.backend, on_cpu.backend_notice) == ("cpu", None)


def test_switching_keeps_the_state_and_a_later_failure_warns_again(lib):
    eager, session = Tally(), lib.session()
    for name in "cpu", "fickle", "fickle":
        session.use_backend(name)
        assert (session.backend, session.backend_notice) == (name, None)
        assert_matches(session(lucky())[0], eager(lucky())[0])
        assert (2 in session._native.runners("forward")) == (name == "fickle")
        if name == "fickle":
            with pytest.warns(FallbackWarning):
                assert_matches(session(unlucky())[0], eager(unlucky())[0])


@pytest.mark.parametrize("name", ["metal", "reference", "", "cpu\0", None])
def test_a_name_that_was_not_compiled_in_is_refused_and_changes_nothing(lib, name):
    session = lib.session()
    with pytest.raises(InputError, match="backend: "):
        session.use_backend(name)
    assert session.backend == "fickle"


def test_the_back_end_can_be_read_while_another_thread_runs(lib):
    session, answers = lib.session(), []

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32)
    def observe(_context, step):
        if step == 0:
            reader = threading.Thread(target=lambda: answers.append(session.backend), daemon=True)
            reader.start()
            reader.join(30)
            answers.append("joined")

    session._native.observe(observe)
    session(lucky())
    assert answers == ["fickle", "joined"]


def test_explain_gives_each_step_a_back_end_and_the_reasons(lib):
    text = lib.explain()
    assert "back end fickle" in text
    assert re.search(r"fickle takes 2 of \d+ steps: 2 x linear", text)
    assert re.search(r"cpu takes \d+ \(no product\): .*softmax", text)
    rows = [line.split() for line in text.splitlines() if re.match(r"  \d+ ", line)]
    assert [row[1] for row in rows] == ["fickle" if "borrowed" in row else "cpu" for row in rows]


def test_verify_reports_what_ran_and_fails_after_a_fallback(lib):
    report = lib.verify()
    assert (report.backend, report.notice) == ("fickle", None)
    assert [one.operators[0] for one in report.steps if one.backend == "fickle"] == ["linear"] * 2
    assert "fickle ran 2 of" in str(report)
    assert "fickle ran 0 of" in str(lib.verify(backend="cpu"))

    calls = [lucky(), unlucky().contiguous()]
    with warnings.catch_warnings(action="ignore", category=FallbackWarning):
        with pytest.raises(BackendError, match=NOTICE):
            lib.verify(inputs=calls)
        report = lib.verify(inputs=calls, allow_fallback=True)
    assert (report.backend, report.notice) == ("cpu", NOTICE)
    assert {one.backend for one in report.steps if "linear" in one.operators} == {"cpu", "fickle"}
    assert "CPU kernels, not fickle" in str(report).splitlines()[0]


def test_a_runner_switches_resets_and_goes_on_after_a_refusal(lib):
    x = [lucky().numpy()]
    calls = [
        emulate.Call("forward", x, switches_to="cpu"),
        emulate.Call("forward", [x[0][:1]], may_fail=True),
        emulate.Call("forward", x, switches_to="fickle"),
        emulate.Call("forward", x, resets=True),
    ]
    result = emulate.runner(targets.host()).run(lib.build(), lib.name, calls)
    first, refused, second, after_reset = result.outputs
    assert refused == []
    eager = Tally()
    for outputs, model in (first, eager), (second, eager), (after_reset, Tally()):
        assert_matches(torch.from_numpy(outputs[0]), model(lucky())[0])
    assert [2 in one["forward"] for one in result.runners_after] == [False, False, True, True]


def test_a_benchmark_names_the_back_end_of_each_step(lib):
    result = lib.benchmark(seconds=0)
    assert result.backend == "fickle"
    assert {(step.backend, step.reason) for step in result.profile.steps} == {
        ("fickle", ""),
        ("cpu", "no product"),
    }


def test_an_absent_back_end_is_announced_once_and_again_when_packaged(tmp_path):
    model, x = torch.nn.Linear(256, 256).eval(), torch.randn(128, 256)
    with pytest.warns(FallbackWarning, match="not on linux.*verify for ios-sim") as heard:
        library = torchferry.compile(model, (x,), backend="accelerate")
    assert len(heard) == 1
    session = library.session()
    assert_matches(session(x + 1), model(x + 1))
    assert session.backend == "cpu"
    assert "in place of accelerate" in session.backend_notice
    assert "CPU kernels, not accelerate" in str(library.verify())
    with pytest.raises(BackendError):
        library.session(backend="accelerate")
    with pytest.warns(FallbackWarning, match="not on linux-.*the package runs the CPU kernels"):
        library.package(out=tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "cuda"}, "'cpu' or 'reference'"),
        ({"backend_library": __file__}, "only the back end xnnpack"),
        ({"backend": "xnnpack", "backend_library": "missing.so"}, "missing.so is not a file"),
    ],
)
def test_a_wrong_choice_is_refused_before_tracing(options, message):
    with pytest.raises(UsageError, match=message):
        torchferry.compile(lambda x: 1 / 0, (torch.ones(1),), **options)


def test_only_metal_on_another_target_has_a_simulated_device(lib):
    with pytest.raises(UsageError, match="simulated GPU"):
        lib.verify(device=Device())

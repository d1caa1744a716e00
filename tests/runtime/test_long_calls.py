"""Ctrl-C, cancelling, signal handlers and forks in the middle of a call; and unloading."""

import gc
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from torch import nn

import torchferry
from tests.support.oracle import assert_matches
from tests.support.wheels import unpack
from torchferry.bindings.python import native

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="needs timers' signals and fork"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]
X, ONCE, FOR_EVER = torch.linspace(-1, 1, 64), torch.tensor(1), torch.tensor(2**62)


class Spinner(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(1)
        self.linear = nn.Linear(64, 64)

    def forward(self, x, turns):
        def turn(done, y):
            return done + 1, (self.linear(y) + x).tanh()

        return torch.while_loop(lambda done, _: done < turns, turn, (turns * 0, x * 2))[1]


class Counter(Spinner):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(()))

    def forward(self, x, turns):
        y = super().forward(x, turns)
        self.total += turns
        return y, self.total.clone(), torch.rand(2)


@pytest.fixture(scope="module")
def counter():
    return torchferry.compile(Counter().eval(), (X, torch.tensor(2)), name="counter")


@pytest.fixture(scope="module")
def spinner():
    return torchferry.compile(Spinner().eval(), (X, torch.tensor(2)), name="spinner")


@contextmanager
def handling(handler, every=0.0):
    """A signal's handler runs after a twentieth of a second."""
    old = signal.signal(signal.SIGALRM, lambda *_: handler())
    signal.setitimer(signal.ITIMER_REAL, 0.05, every)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, old)


@contextmanager
def interrupted():
    with handling(lambda: signal.raise_signal(signal.SIGINT)), pytest.raises(KeyboardInterrupt):
        yield


@contextmanager
def busy(session):
    """Another thread is in a call for as long as this lasts, and is then cancelled."""
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(session, X, FOR_EVER)
        try:
            time.sleep(0.5)
            yield
            assert not call.done()
        finally:
            while not call.done():
                session.cancel()
                time.sleep(0.01)
        assert "cancelled" in str(call.exception())


def in_child(act):
    """What `act` returns or raises there, as text."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)
        try:
            os.write(writer, str(act()).encode())
        except torchferry.Error as error:
            os.write(writer, str(error).encode())
        finally:
            os._exit(0)
    os.close(writer)
    assert os.waitpid(child, 0)[1] == 0
    with open(reader) as pipe:
        return pipe.read()


def several_slices(session):
    """Enough turns for a call to be paused, however fast the machine is."""
    for power in range(10, 40):
        start = time.monotonic()
        session(X, torch.tensor(2**power))
        if time.monotonic() - start > 0.15:
            return torch.tensor(2 ** (power + 1))


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_ends_a_call_and_changes_nothing(counter, threads):
    session, untouched = counter.session(threads), counter.session()
    untouched.seed(session.initial_seed())
    with interrupted():
        session(X, FOR_EVER)
    assert_matches(session(X, ONCE), untouched(X, ONCE))


def test_ctrl_c_ends_the_wait_for_a_turn_and_spares_the_other_call(counter):
    session = counter.session()
    with busy(session), interrupted():
        session(X, ONCE)
    assert session(X, ONCE)[1] == 2


def test_a_handler_that_uses_the_session_comes_after_the_call(counter):
    session, seen = counter.session(), []
    turns = several_slices(session)
    session.reset()
    with handling(lambda: seen.append(session(X, ONCE)[1])):
        y, total, _ = session(X, turns)
    assert (total, seen) == (1 + turns, [total + 1])
    assert torch.equal(y, session(X, turns)[0])


def test_other_threads_take_turns_with_a_call_in_slices(spinner):
    session, has_ended = spinner.session(2), threading.Event()
    turns, expected = several_slices(session), session(-X, ONCE)

    def keep_calling():
        while not has_ended.wait(0.001):
            assert torch.equal(session(-X, ONCE), expected)

    with ThreadPoolExecutor(1) as pool:
        whole = pool.submit(session, X, turns).result()
        other = pool.submit(keep_calling)
        try:
            assert torch.equal(session(X, turns), whole)
        finally:
            has_ended.set()
        other.result()


def test_a_wheel_can_be_interrupted_and_cancelled(counter, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(unpack(counter.package("wheel", out=tmp_path)[0], tmp_path / "in"))
    with __import__("counter").load() as model:
        with interrupted():
            model(X, FOR_EVER)
        with busy(model):
            pass
        assert model(X, ONCE)[1].item() == 2


@pytest.mark.parametrize("threads", [1, 2])
def test_a_child_forked_during_a_call_answers(spinner, threads):
    session = spinner.session(threads)
    expected = str(session(X, ONCE).tolist())
    with busy(session):
        assert in_child(lambda: session(X, ONCE).tolist()) == expected
        assert in_child(lambda: (session.backend, session.close())) == "('cpu', None)"


def test_a_child_forked_during_a_call_has_no_state_until_a_reset(counter):
    session = counter.session()
    with busy(session):
        assert "forked in the middle of a call" in in_child(lambda: session(X, ONCE))
        assert in_child(lambda: (session.reset(), session(X, ONCE)[1].item())) == "(None, 2.0)"


def test_a_child_draws_anew_unless_a_seed_was_given(counter):
    session = counter.session()

    def draw():
        return session(X, ONCE)[2].tolist()

    draw()
    assert len({in_child(draw), in_child(draw), str(draw())}) == 3
    session.seed(4)
    assert in_child(draw) == str(draw())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("is_in_a_cycle", [False, True])
def test_a_library_is_unloaded_with_its_last_session(spinner, tmp_path, is_in_a_cycle):
    path = tmp_path / "copy.so"
    path.write_bytes(spinner.build().read_bytes())
    library = native.NativeLibrary(str(path), spinner.name)
    holder = [library.open_model().session(2)]
    holder += [holder] * is_in_a_cycle
    del library
    gc.collect()
    assert holder[0].run("forward", [X, ONCE])[0].tolist() == spinner(X, ONCE).tolist()
    assert str(path) in Path("/proc/self/maps").read_text()
    del holder
    gc.collect()
    assert str(path) not in Path("/proc/self/maps").read_text()

"""Progress, and the ways to end a fit early."""

import ctypes
import os
import signal
import threading

import pytest
import torch

import torchferry
from tests.support.pyro import linear

DATA = linear.data()
ENDLESS = {
    "nuts": {"warmup": 10**9, "draws": 1, "chains": 3},
    "svi": {"steps": 1000, "particles": 10**6},
}


@pytest.fixture(params=[1, 2])
def session(request, linear_library):
    """Afterwards it has to give what a new one gives."""
    with linear_library.session(threads=request.param) as session:
        yield session
        after, fresh = (
            one.nuts(*DATA, warmup=20, draws=5, seed=0) for one in (session, linear_library)
        )
        assert torch.equal(after.samples["weights"], fresh.samples["weights"])


@pytest.mark.parametrize("call", ENDLESS)
def test_another_thread_cancels(session, call):
    def progress(_):
        threading.Thread(target=session.cancel).start()

    with pytest.raises(torchferry.Error, match="cancelled"):
        getattr(session, call)(*DATA, **ENDLESS[call], progress=progress)


def test_ctrl_c_interrupts(session):
    with pytest.raises(KeyboardInterrupt):
        session.nuts(
            *DATA, **ENDLESS["nuts"], progress=lambda _: os.kill(os.getpid(), signal.SIGINT)
        )


def test_progress_grows_and_its_exception_ends_the_call(session):
    shares = []

    def progress(share):
        shares.append(share)
        if len(set(shares)) > 2:
            raise LookupError

    with pytest.raises(LookupError):
        session.nuts(*DATA, warmup=10**6, draws=1, chains=50, progress=progress)
    assert shares == sorted(shares)
    assert 0 <= shares[0] < shares[-1] < 1


def test_a_failed_prediction_leaves_the_sessions_generator_alone(session):
    def next_draw():
        return session.run_flat("pyro.prior", DATA[:1])[0]

    session.run_flat("random.seed", [1])
    expected = next_draw()
    session.run_flat("random.seed", [1])
    with pytest.raises(torchferry.Error, match="finite"):
        session.predict(None, DATA[0] * torch.nan, *DATA[1:])
    assert next_draw().tolist() == expected.tolist()


def test_a_finished_call_reports_1_and_an_idle_cancel_does_nothing(session):
    session.cancel()
    shares = []
    session.predict(None, *DATA, progress=shares.append)
    assert shares[-1] == 1


def test_fitting_from_within_progress_is_refused(session):
    with pytest.raises(torchferry.InputError, match="already waiting for the session"):
        session.nuts(*DATA, **ENDLESS["nuts"], progress=lambda _: session.svi(*DATA))


def test_a_canceller_in_c_is_asked_on_the_calling_thread_alone(session):
    askers = []

    @ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)
    def canceller(_):
        askers.append(threading.get_ident())
        return len(askers) == 2000

    native = session._native
    native._api.session_cancel_when(native._live(), canceller, None)
    with pytest.raises(torchferry.Error, match="cancelled"):
        session.run_flat("pyro.nuts", [10**9, 1, 3, 0, 0.8, 10, 0, [], [], [], *DATA])
    native._api.session_cancel_when(native._live(), None, None)
    assert askers == [threading.get_ident()] * 2000

"""Long calls that report progress and can be interrupted."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence

from .errors import InputError
from .native import NativeSession
from .tensor import Tensor

_POLL_SECONDS = 0.05
_CANCEL_SECONDS = 0.002


class _Call(threading.Thread):
    def __init__(self, session: NativeSession, name: str, inputs: Sequence[object]) -> None:
        super().__init__(name=name, daemon=True)
        self._session, self._inputs = session, inputs
        self.outcomes: list[list[Tensor] | BaseException] = []
        self.is_unwanted = False
        self.has_ended = threading.Event()

    def run(self) -> None:
        try:
            self.outcomes.append(self._session.run(self.name, self._inputs))
        except BaseException as error:
            self.outcomes.append(error)
        self.has_ended.set()


class Watcher:
    """Runs a procedure on a thread of its own, so that the caller's can handle signals."""

    def __init__(self, session: NativeSession) -> None:
        self._session = session
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._process = os.getpid()
        self._turn = threading.Lock()  # so that progress and cancelling concern the right call
        self._call: _Call | None = None
        self._caller: int | None = None

    def run(
        self, name: str, inputs: Sequence[object], progress: Callable[[float], object] | None
    ) -> list[Tensor]:
        if progress is not None and not callable(progress):
            raise InputError(f"progress: expected a function, got {type(progress).__name__}")
        if self._process != os.getpid():  # a fork has left any call behind, with its lock
            self._start_afresh()
        if self._caller == threading.get_ident():
            raise InputError(f"{name}: this thread is already waiting for the session")
        with self._turn:
            session = self._session.shared()  # closing must not put the call beyond reach
            call = _Call(session, name, inputs)
            try:
                self._call, self._caller = call, threading.get_ident()
                call.start()
                while not call.is_unwanted and not call.has_ended.wait(_POLL_SECONDS):
                    # Until the call has begun, the one before it shows as complete.
                    if progress and (done := session.progress()) < 1:
                        progress(done)
            finally:
                self._call = self._caller = None
                # A cancellation that comes before the call has begun is lost, so it is repeated.
                while call.is_alive() and not call.outcomes:
                    session.cancel()
                    call.has_ended.wait(_CANCEL_SECONDS)
        if isinstance(call.outcomes[0], BaseException):
            raise call.outcomes.pop()  # type: ignore[misc]
        if progress:
            progress(1.0)
        return call.outcomes[0]

    def cancel(self) -> None:
        call = self._call
        if call:
            call.is_unwanted = True

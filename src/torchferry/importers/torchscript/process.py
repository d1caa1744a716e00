"""Keeps a TorchScript file in a child process, where a crash or a hang costs only the child."""

import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
import warnings
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from torchferry.errors import Error, UsageError, exit_reason, reraised
from torchferry.importers.torchscript import archive
from torchferry.importers.torchscript.loaded import Loaded, State, brief
from torchferry.importers.torchscript.program import Program

TIMEOUT_VARIABLE = "TORCHFERRY_TORCHSCRIPT_SECONDS"
_TIMEOUT_SECONDS = 300
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Remote:
    """Stands in for the `Loaded` of the child, which lives as long as this object."""

    def __init__(self, path: Path, is_flat: bool, trust: bool) -> None:
        self._path, self._seconds, self._lock = path, _timeout(), threading.Lock()
        self._failure: UsageError | None = None
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._child = subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )
        self._stop = weakref.finalize(self, _stop, self._child, self._log, os.getpid())
        try:
            self.program: Program = self._ask("loading", (path, is_flat, trust))
        except BaseException:
            self._stop()
            raise

    def call(
        self, method: str, args: tuple[Any, ...], state: State, widens: bool
    ) -> tuple[Any, State]:
        answer: tuple[Any, State] = self._ask("running", (method, args, state, widens))
        return answer

    def _ask(self, doing: str, request: object) -> Any:
        with self._lock:
            if self._failure:
                raise self._failure
            answer, trace = self._exchange(doing, pickle.dumps(request))
        if trace:
            raise answer from RuntimeError(f"in the TorchScript process:\n{trace}")
        return answer

    def _exchange(self, doing: str, request: bytes) -> Any:
        assert self._child.stdin and self._child.stdout
        child, is_late = self._child, threading.Event()

        def give_up() -> None:
            is_late.set()
            child.kill()

        timer = threading.Timer(self._seconds, give_up)
        timer.start()
        try:
            self._child.stdin.write(request)
            self._child.stdin.flush()
            return pickle.load(self._child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            status = child.wait()
            if is_late.is_set():
                problem = (
                    f"was still {doing} {self._path} after {self._seconds:g} seconds. It may loop "
                    f"forever; if it is only slow, set {TIMEOUT_VARIABLE}"
                )
            else:
                problem = (
                    f"crashed ({exit_reason(status)}) while {doing} {self._path}. The file may be "
                    "damaged, or too large for this machine's memory"
                )
            self._failure = UsageError(f"PyTorch {problem}")
            self._log.seek(0)
            output = self._log.read()[-4000:].decode(errors="replace")
            raise self._failure from RuntimeError(f"the TorchScript process wrote:\n{output}")
        finally:
            timer.cancel()


def _timeout() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE) or str(_TIMEOUT_SECONDS)
    with suppress(ValueError):
        if float(text) > 0:
            return min(float(text), threading.TIMEOUT_MAX)
    raise UsageError(f"{TIMEOUT_VARIABLE} must be a number of seconds, not {text!r}")


def _stop(child: "subprocess.Popen[bytes]", log: IO[bytes], owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError), log, child:
            child.kill()


def _listen(requests: "queue.SimpleQueue[Any]") -> None:
    """In a thread of its own, so that even an endless script ends with the parent."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore")
    # A script may print.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    loaded = None
    while True:
        request = requests.get()
        try:
            if loaded is None:
                loaded = _load(*request)
                answer = pickle.dumps((loaded.program, None))
            else:
                answer = pickle.dumps((loaded.call(*request), None))
        except Exception as error:
            plain = error if isinstance(error, Error) else RuntimeError(brief(error))
            answer = pickle.dumps((plain, traceback.format_exc()))
        answers.write(answer)
        answers.flush()


def _load(path: Path, is_flat: bool, trust: bool) -> Loaded:
    with reraised(UsageError, f"{path} is damaged or cannot be loaded: ", brief):
        return Loaded(*archive.load(path, str(path), is_flat, trust), infer=True)

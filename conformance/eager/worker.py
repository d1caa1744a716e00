"""A process that calls functions on request, with either torch."""

import faulthandler
import os
import pickle
import pkgutil
import subprocess
import sys
import traceback
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).parents[2]
MOST_SECONDS = 300


class WorkerDied(RuntimeError):
    pass


class Worker:
    """Starts at the first call, and again after a crash. `site` holds the torch to prefer."""

    def __init__(self, site: Path | None = None) -> None:
        self._site = site
        self._process: subprocess.Popen[bytes] | None = None

    def _start(self) -> subprocess.Popen[bytes]:
        folders = (self._site, _ROOT, os.environ.get("PYTHONPATH"))
        path = os.pathsep.join(str(folder) for folder in folders if folder)
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        environment = os.environ | threads | {"PYTHONPATH": path}
        command, pipe = [sys.executable, "-m", __name__], subprocess.PIPE
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, cwd=_ROOT)

    def call(self, function: str, *args: object) -> Any:
        """`function` is written "module:name", so that the caller need not import it."""
        process = self._process = self._process or self._start()
        assert process.stdin and process.stdout
        try:
            process.stdin.write(pickle.dumps((function, args)))
            process.stdin.flush()
            result, failure = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError):
            self.close()
            raise WorkerDied(f"the process died, or hung for {MOST_SECONDS} seconds") from None
        except BaseException:
            self.close()  # its late answer would be taken for the next call's
            raise
        if failure:
            raise RuntimeError(f"{function} failed:\n{failure}")
        return result

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever is printed stays out of the answers
    faulthandler.enable()
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        function, args = pickle.load(requests)
        faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
        try:
            answer = pickle.dumps((pkgutil.resolve_name(function)(*args), None))
        except Exception:
            answer = pickle.dumps((None, traceback.format_exc()))
        faulthandler.cancel_dump_traceback_later()
        answers.write(answer)
        answers.flush()


if __name__ == "__main__":
    _serve()

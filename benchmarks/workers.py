"""Drives a worker's process, and checks every answer that it gives."""

import contextlib
import pickle
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE
from typing import IO

from runtimes import Failure, Runtime, process_environment

from torchferry.check.tolerance import Sample, largest_error
from torchferry.errors import MismatchError


@dataclass(frozen=True)
class Job:
    runtime: Runtime
    model_file: Path
    sample: Sample


class Worker:
    """It is stopped between requests, because every runtime's idle threads spin for a while."""

    def __init__(self, job: Job, threads: int, stack: contextlib.ExitStack) -> None:
        """Load the model and run it once. The process ends when `stack` closes."""
        self._sample, inputs = job.sample, job.runtime.arranged(job.sample.inputs)
        self._log: IO[str] = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        command = job.runtime.python, Path(__file__).with_name("worker.py")
        self._process = stack.enter_context(
            subprocess.Popen(
                command, stdin=PIPE, stdout=PIPE, stderr=self._log, env=process_environment()
            )
        )
        stack.callback(self._process.kill)
        self.peak_bytes, self.error = 0, 0.0
        request = job.runtime.adapter, job.model_file, threads, inputs
        self.import_seconds, self.load_seconds = self._ask(request)

    def time_calls(self, count: int) -> list[float]:
        return self._ask(count)

    def _ask(self, request: object) -> list[float]:
        process = self._process
        assert process.stdin and process.stdout
        process.send_signal(signal.SIGCONT)
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            seconds, outputs, self.peak_bytes = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            with contextlib.suppress(BrokenPipeError):
                process.stdin.close()  # or closing would try the unsent request again
            status = process.wait()
            self._log.seek(0)
            raise Failure.of_process(status, self._log.read()) from None
        process.send_signal(signal.SIGSTOP)
        if len(outputs) != len(self._sample.outputs):
            raise Failure(f"it gives {len(outputs)} outputs, not {len(self._sample.outputs)}")
        try:
            self.error = max(self.error, largest_error(self._sample, outputs, "wrong answer"))
        except MismatchError as error:
            raise Failure(str(error)) from None
        return seconds

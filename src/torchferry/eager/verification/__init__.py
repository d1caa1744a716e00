"""Checks a wheel's native library on its own target, under emulation if need be.

`programs.py` runs on this machine's eager torch while `recorder.py` notes each native call. The
target's library is then given the same memory, call by call, and has to leave the same behind.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchferry import emulate
from torchferry.backends.accelerate.stand_in import OpenBlas
from torchferry.eager import native, package
from torchferry.eager.verification.calls import RecordedCall
from torchferry.errors import BuildError, MismatchError
from torchferry.targets import Target

_RECORDER = Path(__file__).with_name("recorder.py")


@dataclass(frozen=True)
class Report:
    """A passed check of one target's library."""

    target: str
    how: str
    calls: int
    entries: int
    error: float
    """The largest, as `RecordedCall.error` measures it."""
    stand_in: str | None

    def __str__(self) -> str:
        figures = f"{self.calls} calls of {self.entries} entries, error {self.error:.1e}"
        line = f"{self.target}: matches this machine's kernels {self.how} ({figures})"
        return f"{line}\n  {self.stand_in}" if self.stand_in else line


def record(site: Path | None = None) -> list[RecordedCall]:
    """The calls that the programs make. `site` holds this machine's package, if it is laid out."""
    with tempfile.TemporaryDirectory(prefix="torchferry-") as scratch:
        if site is None:
            package.install(site := Path(scratch, "site"))
        answer = Path(scratch, "calls.pickle")
        path = os.pathsep.join(filter(None, (str(site), os.environ.get("PYTHONPATH"))))
        done = subprocess.run(
            [sys.executable, "-P", str(_RECORDER), str(answer)],
            env={**os.environ, "PYTHONPATH": path},
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            raise BuildError(f"the eager package fails on this machine:\n{done.stderr}")
        entries = native.entries()
        return [RecordedCall.of(entries, **call) for call in pickle.loads(answer.read_bytes())]


def verify(
    wheel: Path, target: Target, calls: Sequence[RecordedCall], cpu: str | None = None
) -> Report:
    """Replay `calls` on the library in `wheel`. `cpu` names a model of processor for qemu."""
    runner = emulate.runner(target, cpu)
    stand_in = OpenBlas() if native.imports(target) and runner.system != target else None
    with tempfile.TemporaryDirectory(prefix="torchferry-") as scratch:
        with zipfile.ZipFile(wheel) as archive:
            library = Path(archive.extract(f"torch/{native.library_file(target)}", scratch))
        blocks = [call.block for call in calls]
        results = runner.call_blocks(library, native.NAME, blocks, stand_in=stand_in)

    errors = [0.0]
    faults: dict[str, str] = {}
    for call, result in zip(calls, results, strict=True):
        try:
            errors.append(call.error(result))
        except MismatchError as fault:
            faults.setdefault(call.entry.name, f"  {call.entry.name}: {fault}")
    if faults:
        heading = f"{target.name}: differs from this machine's kernels {runner.how}"
        raise MismatchError("\n".join([heading, *faults.values()]))
    entries = len({call.entry.name for call in calls})
    caveat = stand_in.caveat if stand_in else None
    return Report(target.name, runner.how, len(calls), entries, max(errors), caveat)

"""Our eager torch beside PyTorch: python benchmarks/eager.py

The two take turns in processes of their own, with the same weights, and every answer is compared.
"""

import argparse
import compileall
import subprocess
import sys
import sysconfig
import tempfile
import venv
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

import eager_cases
import torch
from eager_cases import CASES
from measuring import STARTS, Latency, latencies
from runtimes import Failure, Runtime, process_environment
from tables import milliseconds, table
from workers import Job

from torchferry import eager
from torchferry.check.tolerance import Sample

WHEELS = "ios-arm64", "android-arm64", "host"
PARTS = [*CASES, "import", "wheels"]
# NumPy's own import counts, since both need it.
IMPORTING = """
import time
started = time.perf_counter()
import torch
seconds = time.perf_counter() - started
from memory import status_bytes
print(seconds, status_bytes("VmHWM"))
"""


def runtimes(folder: Path) -> list[Runtime]:
    """Ours has an environment that takes all else from this one."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/python*/site-packages")
    eager.install(site)
    compileall.compile_dir(site, quiet=1)
    (site / "rest.pth").write_text(sysconfig.get_path("purelib"))
    return [Runtime("torchferry", "adapters:EAGER", folder), Runtime("PyTorch", "adapters:EAGER")]


def speed_rows(
    name: str, both: Sequence[Runtime], folder: Path, options: argparse.Namespace
) -> Iterator[list[str]]:
    case, path = CASES[name], folder / f"{name}.pt"
    print(f"Measuring {name}", file=sys.stderr)
    torch.manual_seed(0)
    torch.save(case.tensors(), path)
    outputs = eager_cases.load(path, 1)([])
    sample = Sample(name, [], {f"output {at}": each for at, each in enumerate(outputs)})
    for threads in options.threads or (1, 2):
        jobs = {runtime.name: Job(runtime, path, sample) for runtime in both}
        ours, theirs = latencies(jobs, threads, options.seconds).values()
        if not (isinstance(ours, Latency) and isinstance(theirs, Latency)):
            raise SystemExit(f"{case.title}: {ours if isinstance(ours, Failure) else theirs}")
        times = milliseconds(ours.seconds), milliseconds(theirs.seconds)
        ratio = ours.seconds / theirs.seconds
        yield [case.title, str(threads), *times, f"{ratio:.2f}", f"{ours.error:.0e}"]


def import_rows(both: Sequence[Runtime]) -> Iterator[list[str]]:
    def start(runtime: Runtime) -> list[float]:
        command, here = (runtime.python, "-c", IMPORTING), Path(__file__).parent
        printed = subprocess.check_output(command, cwd=here, env=process_environment())
        return list(map(float, printed.split()))

    # The first round fills the page cache, and is left out.
    rounds = [[start(runtime) for runtime in both] for _ in range(1 + STARTS)][1:]
    for at, (title, unit) in enumerate([("Time, ms", 1e-3), ("Peak memory, MB", 1e6)]):
        ours, theirs = (median(each[side][at] for each in rounds) / unit for side in (0, 1))
        yield [title, f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=PARTS, help="default: all")
    parser.add_argument("--threads", action="append", type=int, help="default: 1 and 2")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each torch and row")
    options = parser.parse_args()
    chosen = options.case or PARTS
    with tempfile.TemporaryDirectory(prefix="torchferry-") as scratch:
        folder = Path(scratch)
        both = runtimes(folder / "environment")
        names = [name for name in chosen if name in CASES]
        if rows := [row for name in names for row in speed_rows(name, both, folder, options)]:
            heading = "Case", "Threads", "torchferry, ms", "PyTorch, ms", "Ratio", "Difference"
            print(table(heading, rows), end="\n\n", flush=True)
        if "import" in chosen:
            heading = "`import torch`", "torchferry", "PyTorch", "Ratio"
            print(table(heading, import_rows(both)), end="\n\n", flush=True)
        if "wheels" in chosen:
            wheels = eager.write_wheels(WHEELS, folder / "wheels")
            sizes = [[path.name, f"{path.stat().st_size / 1e6:.2f}"] for path in wheels]
            print(table(("Wheel", "MB"), sizes))


if __name__ == "__main__":
    main()

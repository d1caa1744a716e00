"""Fails if a published wheel gets an error, takes too long, or has another tree than a peer's."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from packaging.utils import parse_wheel_filename

from conformance.wheels import peers
from torchferry.doctor import Options
from torchferry.doctor.audit import audit_package
from torchferry.doctor.package import open_package

_MOST_SECONDS = 5.0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m conformance.wheels", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the wheels are, or are to be fetched to")
    folder = parser.parse_args().folder
    lines = Path(__file__).with_name("pinned.txt").read_text("utf-8").splitlines()
    names = [line for line in lines if line and not line.startswith("#")]
    with tempfile.TemporaryDirectory() as tools:
        peers.provide_otool(Path(tools))
        faults = [f"{name}: {fault}" for name in names for fault in _faults(_fetched(name, folder))]
    print("\n".join([*faults, f"{len(names)} wheels, {len(faults)} faults"]))
    return bool(faults)


def _fetched(name: str, folder: Path) -> Path:
    if not (folder / name).exists():
        project, version, _, tags = parse_wheel_filename(name)
        tag = min(tags, key=str)
        command = [
            *(sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"),
            *("--only-binary", ":all:", "--platform", tag.platform, "--dest", str(folder)),
            *("--python-version", tag.interpreter.removeprefix("cp"), f"{project}==={version}"),
        ]
        if subprocess.run(command).returncode or not (folder / name).exists():
            sys.exit(f"pip did not fetch {name}")
    return folder / name


def _faults(wheel: Path) -> Iterator[str]:
    before = _processor_seconds()
    command = [sys.executable, "-m", "torchferry", "doctor", str(wheel), "--json"]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)
    seconds = _processor_seconds() - before
    if seconds > _MOST_SECONDS:
        yield f"it took {seconds:.1f} s"
    yield from (str(each) for each in report["findings"] if each["severity"] == "error")
    if not report["dependencies"]:
        yield "no binary was found in it"

    rows = [row for row in report["dependencies"] if row["status"] == "bundled"]
    ours = {(row["file"], row["path"]) for row in rows}
    columns = [f"{seconds:.1f} s", f"{len(ours)} links"]
    if peer := peers.edges(wheel):
        tool, theirs = peer
        columns.append(f"{len(theirs)} by {tool}")
        yield from (f"only {tool} has {edge}" for edge in sorted(theirs - ours))
        yield from (f"{tool} lacks {edge}" for edge in sorted(ours - theirs))
    if ours and not _misses(wheel, lost := min(library for _, library in ours)):
        yield f"no error comes of taking out {lost}"
    warnings = Counter(each["rule"] for each in report["findings"])
    columns += [f"{count} {rule}" for rule, count in warnings.items()]
    print(f"{wheel.name}: {', '.join(columns)}", flush=True)


def _misses(wheel: Path, library: str) -> bool:
    """That there are no errors means little, unless a broken wheel gets one."""
    with open_package(wheel) as package:
        del package.members[library]
        errors = audit_package(nullcontext(package), Options()).errors
    return any(error.rule == "missing-dependency" for error in errors)


def _processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    sys.exit(main())

"""Keeps PyTorch's answers and our installed torch between runs, outside the repository."""

import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Iterable
from importlib import metadata, util
from pathlib import Path

_HERE = Path(__file__).parent
_RECORDER = ("facts", "gauges", "observing", "recording", "transport")


def _folder(kind: str, parts: Iterable[object]) -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    versions = sys.version, metadata.version("torch"), metadata.version("numpy")
    key = hashlib.sha256(repr([versions, *parts]).encode()).hexdigest()[:16]
    folder = home / "torchferry-conformance" / f"{kind}-{key}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def recordings() -> Path:
    return _folder("recordings", [(_HERE / f"{name}.py").read_bytes() for name in _RECORDER])


def installed() -> Path:
    """A folder that holds our torch for this machine, as the source now stands."""
    spec = util.find_spec("torchferry")
    assert spec and spec.origin
    source = Path(spec.origin).parent
    files = sorted(x for x in source.rglob("*.*") if x.suffix != ".pyc")
    shipped = set((source / "eager" / "torch").rglob("*.py"))
    stamp = repr([(str(x), x in shipped or x.stat().st_mtime_ns) for x in files])
    folder = _folder("installed", [source])
    site = folder / "site"
    with (folder / "stamp").open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        if file.read() != stamp:
            from torchferry.eager import install

            file.truncate(0)
            shutil.rmtree(site, ignore_errors=True)
            install(site)
            file.write(stamp)
        # Editing a shipped module needs no new build.
        for path in shipped:
            copy = site / path.relative_to(source / "eager")
            if copy.exists() and path.stat().st_mtime_ns > copy.stat().st_mtime_ns:
                shutil.copy2(path, copy)
    return site

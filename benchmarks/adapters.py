"""What a worker can run besides the peers."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from torchferry.bench.peers import Run

LIBRARY_NAME = "model"
_BINDING = "torchferry.bindings.python.native"


class Adapter(NamedTuple):
    """The part of a `Peer` that a worker needs."""

    imports: tuple[str, ...]
    load: Callable[[Path, int], Run]


def weights_beside(library: Path) -> Path:
    return library.with_suffix(".weights")


def _load_library(path: Path, threads: int) -> Run:
    """Through the binding alone, as a wheel does."""
    library = import_module(_BINDING).NativeLibrary(path, LIBRARY_NAME)
    weights = weights_beside(path)
    session = library.open_model(weights if weights.exists() else None).session(threads)
    return lambda inputs: session.run("forward", inputs)


TORCHFERRY = Adapter((_BINDING,), _load_library)
NOTHING = Adapter((), lambda _path, _threads: lambda _inputs: [])
"""Shows the memory that a worker takes by itself."""
EAGER = Adapter(("torch",), lambda path, threads: import_module("eager_cases").load(path, threads))
"""Runs one of eager_cases.py on whichever torch the environment has."""

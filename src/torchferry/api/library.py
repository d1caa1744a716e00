"""A compiled model: run it here, build and check it for a target, package it."""

import copy
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from torchferry import emulate, formats, packages, toolchain
from torchferry.api.matching import Sample, largest_error
from torchferry.api.session import Session, translated
from torchferry.capture.structure import Structure
from torchferry.errors import UsageError
from torchferry.files import OwnedFolder
from torchferry.ir.value import Array
from torchferry.runtime import binding
from torchferry.targets import Target, resolve

Progress = Callable[[str], None]
SLOW_SECONDS = 20
"""An emulation that would take longer is announced first."""


@dataclass(frozen=True)
class Report:
    """A passed check of one target's library."""

    target: str
    how: str
    isa: str
    error: float
    """The largest error, relative to the largest magnitude in eager's output."""

    def __str__(self) -> str:
        return f"{self.target}: matches PyTorch {self.how} (error {self.error:.1e}, {self.isa})"


@dataclass(frozen=True)
class Compiled:
    """All that a Library needs. It holds nothing of the user's model."""

    signature: Mapping[str, Any]
    explanation: str
    sources: Mapping[str, str]
    weights: Path
    structures: Mapping[str, Structure]
    samples: Sequence[Sample]
    """One for each method, to be run in order from the initial state."""
    sample_flops: int


def _one_target(name: str | Target) -> Target:
    found = [name] if isinstance(name, Target) else resolve(name)
    if len(found) != 1:
        raise UsageError(f"{name} is a group; name one of {', '.join(t.name for t in found)}")
    return found[0]


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} seconds" if seconds < 100 else f"{seconds / 60:.0f} minutes"


class Library:
    """Call it like the model. Its methods are attributes, and share one default session."""

    def __init__(
        self,
        compiled: Compiled,
        folder: OwnedFolder,
        progress: Progress | None,
    ) -> None:
        self._compiled, self._folder, self._progress = compiled, folder, progress
        self._lock = threading.RLock()
        self._built: dict[str, Path] = {}
        self._default: Session | None = None

    @property
    def name(self) -> str:
        return str(self._compiled.signature["name"])

    @property
    def signature(self) -> dict[str, Any]:
        """The description that the library itself hands out: methods, types, sizes, labels."""
        return copy.deepcopy(dict(self._compiled.signature))

    @property
    def weights_file(self) -> Path | None:
        """The file that goes with the library, unless the weights are embedded."""
        is_file = self._compiled.signature["weights"]["storage"] == "file"
        return self._compiled.weights if is_file else None

    @property
    def sources(self) -> dict[str, str]:
        """The library's C, by file name."""
        return dict(self._compiled.sources)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._default_session()(*args, **kwargs)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if "_compiled" not in vars(self) or name not in self._compiled.structures:
            raise AttributeError(f"the library has no attribute or method {name!r}")
        method: Callable[..., Any] = getattr(self._default_session(), name)
        return method

    def __repr__(self) -> str:
        return f"<torchferry.Library {self.name}: {', '.join(self._compiled.structures)}>"

    def reset(self) -> None:
        """Reset the state of the default session."""
        self._default_session().reset()

    def session(self, threads: int = 1, *, portable: bool = False) -> Session:
        """A session with its own state and threads. With `portable`, it leaves AVX2 unused."""
        try:
            return Session(self._model.session(threads, portable), self._compiled.structures)
        except binding.Error as error:
            raise translated(error) from None

    def explain(self) -> str:
        return self._compiled.explanation

    def example_inputs(self, method: str | None = None) -> list[Array]:
        for sample in self._compiled.samples:
            if method in (None, sample.method):
                return [array.copy() for array in sample.inputs]
        raise UsageError(
            f"no method {method!r}; the model has {', '.join(self._compiled.structures)}"
        )

    def build(self, target: str | Target = "host") -> Path:
        """The library file that ships. It lasts as long as this object."""
        chosen = _one_target(target)
        with self._lock:
            if chosen.name not in self._built:
                self._say(f"Building for {chosen.name}")
                path = self._folder.path / chosen.name / chosen.library_file(self.name)
                embedded = None if self.weights_file else self._compiled.weights
                toolchain.build_library(self.name, self._compiled.sources, chosen, path, embedded)
                formats.check_library(path, self.name, chosen)
                self._built[chosen.name] = path
            return self._built[chosen.name]

    def estimate_verify_seconds(self, target: str | Target, cpu: str | None = None) -> float:
        return emulate.runner(_one_target(target), cpu).estimate_seconds(
            self._compiled.sample_flops
        )

    def verify(self, target: str | Target = "host", cpu: str | None = None) -> Report:
        """Run the bytes that ship on the example inputs; raise MismatchError if eager disagrees."""
        chosen, samples = _one_target(target), self._compiled.samples
        runner = emulate.runner(chosen, cpu)
        library = self.build(chosen)
        seconds = runner.estimate_seconds(self._compiled.sample_flops)
        notice = f"Running {chosen.name} {runner.how}"
        if seconds >= SLOW_SECONDS:
            notice += f"; this will take about {_duration(seconds)}"
            if self._progress is None:
                warnings.warn(notice, stacklevel=2)
        self._say(notice)
        calls = [emulate.Call(sample.method, sample.inputs) for sample in samples]
        result = runner.run(library, self.name, calls, self.weights_file)
        errors = (
            largest_error(sample, outputs, f"on {chosen.name}")
            for sample, outputs in zip(samples, result.outputs, strict=True)
        )
        return Report(chosen.name, runner.how, result.isa, max(errors))

    def package(
        self,
        kind: str = "wheel",
        targets: str | Iterable[str] = "host",
        out: str | os.PathLike[str] = "dist",
        version: str = "1.0",
    ) -> list[Path]:
        bundle = packages.Bundle(self.name, self.signature, self.weights_file, self.build)
        return packages.write_package(kind, bundle, resolve(targets), Path(out), version)

    def _say(self, message: str) -> None:
        if self._progress:
            self._progress(message)

    def _default_session(self) -> Session:
        with self._lock:
            self._default = self._default or self.session()
            return self._default

    @cached_property
    def _model(self) -> binding.NativeModel:
        weights = str(self.weights_file) if self.weights_file else None
        return binding.NativeLibrary(str(self.build()), self.name).open_model(weights)

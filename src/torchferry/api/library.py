"""A compiled model: run it here, build and check it for a target, package it."""

import copy
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic

from typing_extensions import TypeVar

from torchferry import emulate, packages
from torchferry.artifact import backend_choice
from torchferry.artifact.artifact import Artifact
from torchferry.artifact.backend_choice import LibraryPath
from torchferry.artifact.session import Session, translating
from torchferry.backends import BACKENDS
from torchferry.bench.compare import Benchmark, benchmark
from torchferry.bindings.python.abi import MAX_THREADS
from torchferry.bindings.python.native import NativeSession
from torchferry.capture.structure import Structure
from torchferry.check import backend_run, user_samples
from torchferry.check.checker import Checker
from torchferry.check.quant_error import QuantError
from torchferry.check.report import Report
from torchferry.check.tolerance import Sample
from torchferry.errors import UsageError
from torchferry.ir.value import Array
from torchferry.targets import Target, resolve

SLOW_SECONDS = 20
"""An emulation that would take longer is announced first."""
MOST_BENCHMARK_SECONDS = 3600
SessionT = TypeVar("SessionT", bound=Session, default=Session, covariant=True)


def _one_target(name: str | Target) -> Target:
    found = [name] if isinstance(name, Target) else resolve(name)
    if len(found) != 1:
        raise UsageError(f"{name} is a group; name one of {', '.join(t.name for t in found)}")
    return found[0]


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} seconds" if seconds < 100 else f"{seconds / 60:.0f} minutes"


class Library(Generic[SessionT]):
    """Call it like the model. Its methods, and whatever its kind of session adds, such as `chat` or
    `nuts`, are attributes, and share one default session."""

    def __init__(
        self,
        artifact: Artifact,
        checker: Checker,
        session: Callable[[NativeSession, Mapping[str, Structure]], SessionT],
        losses: Sequence[QuantError],
    ) -> None:
        self._artifact, self._checker, self._session = artifact, checker, session
        self.losses = list(losses)
        """What quantizing cost each output, at its worst. Empty if nothing is quantized."""
        self._lock = threading.RLock()
        self._default: SessionT | None = None

    @property
    def name(self) -> str:
        return str(self._artifact.signature["name"])

    @property
    def backend(self) -> str:
        """The one that it was compiled with. A session says which one is in use."""
        return self._artifact.options.backend

    @property
    def signature(self) -> dict[str, Any]:
        """The description that the library itself hands out: methods, types, sizes, labels."""
        return copy.deepcopy(dict(self._artifact.signature))

    @property
    def weights_file(self) -> Path | None:
        """The file that goes with the library, unless the weights are embedded."""
        return self._artifact.weights_file

    @property
    def sources(self) -> dict[str, str]:
        """The library's C, by file name."""
        return dict(self._artifact.sources)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._default_session()(*args, **kwargs)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in vars(Session):
            raise AttributeError(f"{name} belongs to a session, which lib.session() opens")
        method: Callable[..., Any] | None = getattr(self._default_session(), name, None)
        if method is None:
            raise AttributeError(f"the library has no attribute or method {name!r}")
        return method

    def __dir__(self) -> Iterable[str]:
        lent = {name for name in dir(self._default_session()) if not name.startswith("_")}
        return {*super().__dir__(), *(lent - set(vars(Session)))}

    def __repr__(self) -> str:
        methods = ", ".join(method["name"] for method in self._artifact.signature["methods"])
        return f"<torchferry.Library {self.name}: {methods}>"

    def reset(self) -> None:
        """Reset the state of the default session."""
        self._default_session().reset()

    def session(
        self,
        threads: int = 1,
        *,
        portable: bool = False,
        backend: str | None = None,
        backend_library: LibraryPath = None,
    ) -> SessionT:
        """A session with its own state and threads. `portable` asks for the plainest kernels.

        `backend` is "cpu" or the one that was compiled in, which then has to open.
        """
        native = self._artifact.open(threads, portable, backend, backend_library)
        return self._session(native, self._artifact.structures)

    def explain(self) -> str:
        lines, evaluator = [self._artifact.explanation], self._checker.evaluator
        if evaluator and evaluator.kept_in_float:
            lines += ["", f"These stay in float32, since {evaluator.quantize} would spoil them:"]
            lines += [f"  {layer}" for layer in evaluator.kept_in_float]
        return "\n".join(lines)

    def example_inputs(self, method: str | None = None) -> list[Array]:
        return self._checker.example_inputs(method)

    def build(self, target: str | Target = "host") -> Path:
        """The library file that ships. It lasts as long as this object."""
        return self._artifact.build(_one_target(target))

    def estimate_verify_seconds(self, target: str | Target, cpu: str | None = None) -> float:
        runner = emulate.runner(_one_target(target), cpu)
        stand_in = BACKENDS[self.backend].stand_in_on(runner.target)
        return runner.estimate_seconds(self._artifact.flops(self._checker.calls(None)), stand_in)

    def verify(
        self,
        target: str | Target = "host",
        cpu: str | None = None,
        *,
        inputs: Any = None,
        method: str | None = None,
        flat: bool = False,
        backend: str | None = None,
        backend_library: LibraryPath = None,
        device: object = None,
        allow_fallback: bool = False,
    ) -> Report:
        """Run the bytes that ship, and raise MismatchError if eager disagrees.

        In place of the examples, `inputs` is one call of `method` or a list of calls. A call is a
        tensor, a tuple of arguments or a dict of keyword arguments; with `flat`, a tuple of the
        arrays that a package takes.

        If the target has the back end and the CPU kernels took over, that is a BackendError, unless
        `allow_fallback`. `backend="cpu"` checks those kernels alone. `backend_library` is the
        one that the back end loads on the target, and `device` the simulated GPU.
        """
        chosen = _one_target(target)
        runner = emulate.runner(chosen, cpu)
        how = backend_run.run_options(self.backend, chosen, backend, backend_library, device)
        if inputs is None and method is not None:
            raise UsageError("method says where inputs go, and no inputs are given")
        samples = None if inputs is None else self._answered(inputs, method, flat)
        calls = self._checker.calls(samples)
        self.build(chosen)
        stand_in = BACKENDS[backend or self.backend].stand_in_on(chosen)
        seconds = runner.estimate_seconds(self._artifact.flops(calls), stand_in)
        notice = f"Running {chosen.name} {runner.how}"
        if stand_in and stand_in.simulates_gpu:
            notice += ", on a simulated GPU"
        if seconds >= SLOW_SECONDS:
            notice += f"; this will take about {_duration(seconds)}"
            if self._artifact.options.progress is None:
                warnings.warn(notice, stacklevel=2)
        self._artifact.options.say(notice)
        with backend_choice.advising(self.backend, chosen):
            result = self._artifact.run(runner, calls, **how)
        checked = self._checker.verdict(self._artifact, samples, result, runner)
        return backend_run.report(self._artifact, runner, checked, allow_fallback)

    def benchmark(
        self,
        inputs: Any = None,
        *,
        method: str | None = None,
        flat: bool = False,
        threads: int = 1,
        seconds: float = 2.0,
        compare: bool = False,
        beside: Sequence["Library[Any]"] = (),
    ) -> Benchmark:
        """Time and profile one call, given as to `verify`, for `seconds` each.

        With `compare`, eager and the other runtimes that are installed are timed in turn. So are
        the libraries `beside`: the same model, compiled with other back ends.
        """
        if not (isinstance(threads, int) and 1 <= threads <= MAX_THREADS):
            raise UsageError(f"threads must be from 1 to {MAX_THREADS}, not {threads!r}")
        if not 0 <= seconds <= MOST_BENCHMARK_SECONDS:
            raise UsageError(f"seconds must be from 0 to {MOST_BENCHMARK_SECONDS}, not {seconds!r}")
        if not (isinstance(beside, Sequence) and all(map(self._is_alike, beside))):
            raise UsageError("beside must be a list of libraries with this one's methods")
        if inputs is None:
            inputs, flat = tuple(self.example_inputs(method)), True
        (sample,) = self._answered([inputs], method, flat)
        artifacts = [library._artifact for library in (self, *beside)]
        with translating():
            return benchmark(artifacts, self._checker, sample, threads, seconds, compare)

    def package(
        self,
        kind: str = "wheel",
        targets: str | Iterable[str] | None = None,
        out: str | os.PathLike[str] = "dist",
        version: str = "1.0",
    ) -> list[Path]:
        """Without `targets`, a kind gets its usual ones: for a wheel, this machine."""
        chosen = packages.choose_targets(kind, targets)
        embedded = self._artifact.embedded_weights
        bundle = packages.Bundle(
            self.name,
            self.signature,
            self.weights_file,
            self.build,
            self.sources,
            embedded,
            self._artifact.interfaces,
        )
        paths = packages.write_package(kind, bundle, chosen, Path(out), version)
        if not packages.KINDS[kind].is_compiled_on_install:
            backend_choice.announce_packaging(self.backend, chosen)
        return paths

    def _is_alike(self, other: object) -> bool:
        def faces(library: Library[Any]) -> list[object]:
            return [(m["name"], m["inputs"], m["outputs"]) for m in library.signature["methods"]]

        return isinstance(other, Library) and faces(other) == faces(self)

    def _answered(self, inputs: Any, method: str | None, is_flat: bool) -> list[Sample]:
        return user_samples.answered(self._artifact, self._checker, inputs, method, is_flat)

    def _default_session(self) -> SessionT:
        with self._lock:
            self._default = self._default or self.session()
            return self._default

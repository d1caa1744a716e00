"""A compiled model: run it here, build and check it for a target, package it."""

import copy
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, cast

import numpy as np
import torch
from typing_extensions import TypeVar

from torchferry import emulate, packages
from torchferry.artifact import backend_choice
from torchferry.artifact.artifact import Progress, Translation
from torchferry.artifact.backend_choice import LibraryPath
from torchferry.artifact.describe import is_public
from torchferry.artifact.options import as_arguments
from torchferry.artifact.session import CONTROLS, Session, seeded, translating
from torchferry.backends import BACKENDS
from torchferry.bench import compare as benchmarking
from torchferry.bindings.python import native as binding
from torchferry.check import backend_run, quant_error
from torchferry.check.eager import Oracle
from torchferry.check.quantization.judging import Judge, worst
from torchferry.check.report import Checked, Report
from torchferry.check.tolerance import Sample
from torchferry.errors import UsageError
from torchferry.halves import as_tensor
from torchferry.ir.value import Array
from torchferry.targets import Target, host, resolve

SLOW_SECONDS = 20
"""An emulation that would take longer is announced first."""
MOST_BENCHMARK_SECONDS = 3600
_Session = TypeVar("_Session", bound=Session, default=Session, covariant=True)


def _one_target(name: str | Target) -> Target:
    found = [name] if isinstance(name, Target) else resolve(name)
    if len(found) != 1:
        raise UsageError(f"{name} is a group; name one of {', '.join(t.name for t in found)}")
    return found[0]


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} seconds" if seconds < 100 else f"{seconds / 60:.0f} minutes"


def _as_tensor(argument: Any, example: Array) -> torch.Tensor:
    is_tensor = isinstance(argument, torch.Tensor)
    return argument.detach() if is_tensor else as_tensor(np.array(argument, example.dtype))


class Library(Generic[_Session]):
    """Call it like the model. Its methods are attributes, and share one default session."""

    def __init__(
        self,
        translation: Translation,
        oracle: Oracle,
        sample_flops: int,
        progress: Progress | None,
        judge: Judge | None = None,
    ) -> None:
        self._translation, self._oracle, self._progress = translation, oracle, progress
        self._structures = {name: method.structure for name, method in oracle.methods.items()}
        self._sample_flops, self._judge = sample_flops, judge
        self._lock = threading.RLock()
        self._default: _Session | None = None

    @property
    def name(self) -> str:
        return str(self._translation.signature["name"])

    @property
    def backend(self) -> str:
        """The one that it was compiled with. A session says which one is in use."""
        return self._translation.settings.backend

    @property
    def signature(self) -> dict[str, Any]:
        """The description that the library itself hands out: methods, types, sizes, labels."""
        return copy.deepcopy(dict(self._translation.signature))

    @property
    def weights_file(self) -> Path | None:
        """The file that goes with the library, unless the weights are embedded."""
        return self._translation.weights_file

    @property
    def sources(self) -> dict[str, str]:
        """The library's C, by file name."""
        return dict(self._translation.sources)

    @cached_property
    def losses(self) -> list[quant_error.Loss]:
        """What quantizing cost each output, at its worst. Empty if nothing is quantized."""
        return worst(self._losses(self._judge, self._judge.samples)) if self._judge else []

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._default_session()(*args, **kwargs)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name in ("use_backend", "backend_notice"):
            raise AttributeError(f"{name} belongs to a session, which lib.session() opens")
        if "_structures" not in vars(self) or name not in (*self._structures, *CONTROLS):
            raise AttributeError(f"the library has no attribute or method {name!r}")
        method: Callable[..., Any] = getattr(self._default_session(), name)
        return method

    def __repr__(self) -> str:
        return f"<torchferry.Library {self.name}: {', '.join(filter(is_public, self._structures))}>"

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
    ) -> _Session:
        """A session with its own state and threads. `portable` asks for the plainest kernels.

        `backend` is "cpu" or the one that was compiled in, which then has to open.
        """
        path = backend_choice.checked_library(self.backend, backend_library)
        with backend_choice.advising(self.backend, host()), translating():
            native = self._model.session(
                threads, portable, backend, path or self._translation.settings.backend_library
            )
        return self._wrapped(native)

    def explain(self) -> str:
        lines = [self._translation.explanation]
        if self._judge and self._judge.kept_in_float:
            lines += ["", f"These stay in float32, since {self._judge.quantize} would spoil them:"]
            lines += [f"  {layer}" for layer in self._judge.kept_in_float]
        return "\n".join(lines)

    def example_inputs(self, method: str | None = None) -> list[Array]:
        for sample in self._oracle.samples:
            if method in (None, sample.method):
                return [array.copy() for array in sample.inputs]
        raise UsageError(f"no method {method!r}; the model has {', '.join(self._structures)}")

    def build(self, target: str | Target = "host") -> Path:
        """The library file that ships. It lasts as long as this object."""
        return self._translation.build(_one_target(target))

    def estimate_verify_seconds(self, target: str | Target, cpu: str | None = None) -> float:
        runner = emulate.runner(_one_target(target), cpu)
        stand_in = BACKENDS[self.backend].stand_in_on(runner.target)
        return runner.estimate_seconds(self._own_flops, stand_in)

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
        `allow_fallback`. `backend="cpu"` checks those kernels alone. `backend_library` is an
        XNNPACK for the target, and `device` the simulated GPU.
        """
        chosen = _one_target(target)
        runner = emulate.runner(chosen, cpu)
        how = backend_run.run_options(self.backend, chosen, backend, backend_library, device)
        samples = self._samples(inputs, method, flat)
        self.build(chosen)
        flops = self._own_flops
        if inputs is not None:  # they may be far larger than the examples
            flops = max(
                self._sample_flops * len(samples), backend_run.flops(self._translation, samples)
            )
        stand_in = BACKENDS[backend or self.backend].stand_in_on(chosen)
        seconds = runner.estimate_seconds(flops, stand_in)
        notice = f"Running {chosen.name} {runner.how}"
        if stand_in and stand_in.simulates_gpu:
            notice += ", on a simulated GPU"
        if seconds >= SLOW_SECONDS:
            notice += f"; this will take about {_duration(seconds)}"
            if self._progress is None:
                warnings.warn(notice, stacklevel=2)
        self._say(notice)
        with backend_choice.advising(self.backend, chosen):
            checked = self._checked(runner, samples, how)
        return backend_run.report(self._translation, runner, checked, allow_fallback)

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
    ) -> benchmarking.Benchmark:
        """Time and profile one call, given as to `verify`, for `seconds` each.

        With `compare`, eager and the other runtimes that are installed are timed in turn. So are
        the libraries `beside`: the same model, compiled with other back ends.
        """
        if not (isinstance(threads, int) and 1 <= threads <= binding.MAX_THREADS):
            raise UsageError(f"threads must be from 1 to {binding.MAX_THREADS}, not {threads!r}")
        if not 0 <= seconds <= MOST_BENCHMARK_SECONDS:
            raise UsageError(f"seconds must be from 0 to {MOST_BENCHMARK_SECONDS}, not {seconds!r}")
        if not (isinstance(beside, Sequence) and all(map(self._is_alike, beside))):
            raise UsageError("beside must be a list of libraries with this one's methods")
        if inputs is None:
            inputs, flat = tuple(self.example_inputs(method)), True
        (sample,) = self._samples([inputs], method, flat)
        entrants = [(one.session(threads)._native, one._translation) for one in (self, *beside)]
        with translating():
            return benchmarking.benchmark(
                entrants, self._oracle, sample, threads, seconds, compare, self._say
            )

    def package(
        self,
        kind: str = "wheel",
        targets: str | Iterable[str] | None = None,
        out: str | os.PathLike[str] = "dist",
        version: str = "1.0",
    ) -> list[Path]:
        """Without `targets`, a kind gets its usual ones: for a wheel, this machine."""
        chosen = packages.choose_targets(kind, targets)
        embedded = self._translation.embedded_weights
        bundle = packages.Bundle(
            self.name, self.signature, self.weights_file, self.build, self.sources, embedded
        )
        paths = packages.write_package(kind, bundle, chosen, Path(out), version)
        if kind not in ("r", "source"):  # these are compiled wherever they are installed
            backend_choice.announce_packaging(self.backend, chosen)
        return paths

    @property
    def _own_flops(self) -> int:
        """Of the calls that `verify` makes by default."""
        judged = backend_run.flops(self._translation, self._judge.samples) if self._judge else 0
        return max(self._sample_flops, judged)

    def _is_alike(self, other: object) -> bool:
        def faces(library: Library[Any]) -> list[object]:
            return [(m["name"], m["inputs"], m["outputs"]) for m in library.signature["methods"]]

        return isinstance(other, Library) and faces(other) == faces(self)

    def _wrapped(self, native: binding.NativeSession) -> _Session:
        return cast(_Session, Session(native, self._structures))

    def _checked(
        self, runner: emulate.Runner, samples: Sequence[Sample], how: Mapping[str, Any]
    ) -> Checked:
        result = self._translation.run(runner, samples, **how)
        return self._compared(runner, samples, result)

    def _compared(
        self, runner: emulate.Runner, samples: Sequence[Sample], result: emulate.Result
    ) -> Checked:
        context, judge = f"on {runner.target.name}", self._judge
        outputs = result.outputs[: len(samples)]
        if not judge:
            return Checked(self._oracle.compare(samples, outputs, context, runner), result)
        there = judge.losses(samples, outputs)
        judge.compare(self._losses(judge, samples), there, context)
        advice = (
            "Give such inputs to the build as samples, and the layers at fault stay in float32."
        )
        judge.refuse_faults(there, context, advice * (samples is not judge.samples))
        errors = [one.error for one in there if one.error is not None]
        return Checked(max(errors, default=None), result, losses=worst(there))

    def _losses(self, judge: Judge, samples: Sequence[Sample]) -> list[quant_error.Loss]:
        with seeded(self.session()) as session:
            return judge.losses(samples, (session.run_flat(s.method, s.inputs) for s in samples))

    def _samples(self, inputs: Any, method: str | None, is_flat: bool) -> Sequence[Sample]:
        if inputs is None:
            if method is not None:
                raise UsageError("method says where inputs go, and no inputs are given")
            return (self._judge or self._oracle).samples
        name, calls = method or next(iter(self._structures)), []
        examples = self.example_inputs(name)
        with self.session() as session:  # it says what is wrong with a call better than eager
            for call in inputs if isinstance(inputs, list) else [inputs]:
                args, kwargs = ((), call) if isinstance(call, Mapping) else (as_arguments(call), {})
                flat = args if is_flat else self._structures[name].flatten(args, kwargs)
                session.run_flat(name, flat)
                calls.append(list(map(_as_tensor, flat, examples)))
        if not calls:
            raise UsageError("inputs: the list holds no call")
        return self._oracle.samples_for(name, calls)

    def _say(self, message: str) -> None:
        if self._progress:
            self._progress(message)

    def _default_session(self) -> _Session:
        with self._lock:
            self._default = self._default or self.session()
            return self._default

    @cached_property
    def _model(self) -> binding.NativeModel:
        weights = str(self.weights_file) if self.weights_file else None
        model = binding.NativeLibrary(str(self.build()), self.name).open_model(weights)
        model.is_absence_known = not BACKENDS[self.backend].is_on(host())
        return model

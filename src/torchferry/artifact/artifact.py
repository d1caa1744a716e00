"""From ATen graphs to C and weights, and from those to a library for any target."""

import json
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from torchferry import doctor, emulate, toolchain
from torchferry.artifact import backend_choice, describe, step_facts
from torchferry.artifact.options import Options
from torchferry.artifact.session import Session, translating
from torchferry.aten import AtenMethod
from torchferry.backends import BACKENDS
from torchferry.bindings.python import schema_of
from torchferry.bindings.python.native import NativeLibrary, NativeModel, NativeSession
from torchferry.capture.captured import Captured
from torchferry.codegen import generate
from torchferry.errors import UsageError
from torchferry.files import OwnedFolder
from torchferry.ir.control import uses_rng
from torchferry.ir.graph import Program
from torchferry.ir.value import Array
from torchferry.lower import lower
from torchferry.passes import optimize
from torchferry.plan import make_plan
from torchferry.quant import format_named
from torchferry.runtime import rng
from torchferry.runtime.extension import Extension
from torchferry.targets import Target, host

MOST_EMBEDDED_BYTES = 256 * 2**20


def optimized(
    methods: Sequence[AtenMethod], options: Options, weight_format: str | None = None
) -> Program:
    """Lowered, and through every pass. Tables that would not fit a buffer are split."""
    most_weights = None
    if limit := options.max_buffer_bytes:
        most_weights = (
            format_named(weight_format).most_weights(limit) if weight_format else limit // 4
        )
    kernels = BACKENDS[options.backend].kernels()
    return optimize(lower(methods, most_weights), weight_format, kernels)


class Artifact:
    """A program as C and weights, which it builds for any target. Its files last as it does."""

    def __init__(
        self,
        program: Program,
        options: Options,
        methods: Sequence[Captured] = (),
        extensions: Sequence[Extension] = (),
    ) -> None:
        self.options, extensions = options, list(extensions)
        self.structures = {method.aten.name: method.structure for method in methods}
        example_shapes = {one.aten.name: [x.shape for x in one.examples] for one in methods}
        if uses_rng(program) and not any(rng.SEED in one.procedures for one in extensions):
            extensions.append(rng.extension())
        for procedure in (each for one in extensions for each in one.procedures):
            if procedure.method in self.structures:
                raise UsageError(f"a method cannot be called {procedure.method!r}: a procedure is")
        self.interfaces = [one.specialized() for one in extensions]
        self._folder, self._lock = OwnedFolder(), threading.Lock()
        self._built: dict[str, Path] = {}
        name = options.name
        self._weights = self._folder.path / f"{name}.weights"

        options.say("Planning memory and generating C")
        offloader = BACKENDS[options.backend].offloader
        plan = make_plan(program, self._weights, options.max_buffer_bytes, bool(offloader))
        is_small = plan.weights.size <= MOST_EMBEDDED_BYTES
        storage = options.weights or ("embedded" if is_small else "file")
        self.weights_file = self._weights if storage == "file" else None
        self.embedded_weights = None if self.weights_file else self._weights
        signature = describe.signature(plan, options, storage, example_shapes, extensions)
        description = json.dumps(signature)
        self.signature: dict[str, Any] = json.loads(description)
        generated = generate(
            plan,
            name,
            description,
            storage == "embedded",
            BACKENDS[options.backend].kernels(),
            extensions,
            offloader,
        )
        self.sources = generated.sources
        self.facts = {
            graph.name: step_facts.method_facts(graph, generated.steps[graph.name])
            for graph in program.methods
        }
        self.explanation = describe.explanation(
            plan, generated, self.facts, name, storage, options.backend
        )

    def build(self, target: Target) -> Path:
        name, imports = self.options.name, BACKENDS[self.options.backend].imports_on(target)
        with self._lock:
            if target.name not in self._built:
                self.options.say(f"Building for {target.name}")
                path = self._folder.path / target.name / target.library_file(name)
                toolchain.build_library(
                    name, self.sources, target, path, self.embedded_weights, imports
                )
                doctor.check_library(path, name, target, imports)
                self._built[target.name] = path
            return self._built[target.name]

    def run(
        self, runner: emulate.Runner, calls: Sequence[emulate.Call], **how: Any
    ) -> emulate.Result:
        """In order, from the initial state and seed 0. `how` goes to the runner."""
        how = backend_choice.run_options(
            self.options.backend, self.options.backend_library, runner.target, **how
        )
        has_seed = any(one["name"] == rng.SEED.name for one in self.signature["procedures"])
        first = [emulate.Call(rng.SEED.name, [np.array(0, np.int64)])] * has_seed
        result = runner.run(
            self.build(runner.target), self.options.name, [*first, *calls], self.weights_file, **how
        )
        outputs, runners = result.outputs[len(first) :], result.runners_after[len(first) :]
        return replace(result, outputs=outputs, runners_after=runners)

    def flops(self, calls: Iterable[emulate.Call]) -> int:
        """Of those that go to methods. A procedure's work is not known beforehand."""
        known = (call for call in calls if call.method in self.facts)
        return sum(self.facts[one.method].flops_for([x.shape for x in one.inputs]) for one in known)

    def open(
        self,
        threads: int = 1,
        portable: bool = False,
        backend: str | None = None,
        backend_library: backend_choice.LibraryPath = None,
    ) -> NativeSession:
        """On this machine."""
        compiled = self.options.backend
        path = backend_choice.checked_library(compiled, backend_library)
        with backend_choice.advising(compiled, host()), translating():
            return self._model.session(
                threads, portable, backend, path or self.options.backend_library
            )

    def session(self) -> Session:
        """For checks: it draws the random numbers that `rng_replay` gives eager."""
        session = Session(self.open(), self.structures)
        session._seed(0)
        return session

    def answers(self, calls: Iterable[emulate.Call]) -> Iterator[list[Array]]:
        """As `run` gives them, but in this process."""
        with self.session() as session:
            for call in calls:
                yield session.run_flat(call.method, call.inputs)

    @cached_property
    def _model(self) -> NativeModel:
        weights = str(self.weights_file) if self.weights_file else None
        path, schema = str(self.build(host())), schema_of(self.interfaces)
        model = NativeLibrary(path, self.options.name, schema).open_model(weights)
        model.is_absence_known = not BACKENDS[self.options.backend].is_on(host())
        return model

"""From ATen graphs to C and weights, and from those to a library for any target."""

import json
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from torchferry import doctor, emulate, toolchain
from torchferry.artifact import backend_choice, describe, options, step_facts
from torchferry.aten import AtenMethod
from torchferry.backends import BACKENDS
from torchferry.check.tolerance import Sample
from torchferry.codegen import generate
from torchferry.files import OwnedFolder
from torchferry.ir.control import draws
from torchferry.ir.graph import Program
from torchferry.lower import lower
from torchferry.passes import optimize
from torchferry.plan.plan import make_plan
from torchferry.runtime import rng
from torchferry.runtime.extension import Extension
from torchferry.targets import Target

Progress = Callable[[str], None]
_MOST_BYTES_OF_AN_INTEGER_WEIGHT = 1.5  # with its share of scales and padding


def silence(_message: str) -> None:
    pass


@dataclass(frozen=True)
class Settings:
    name: str
    description: str = ""
    labels: Sequence[str] = ()
    weights: str | None = None
    quantize: str | None = None
    example_shapes: Mapping[str, Sequence[Sequence[int]]] = field(default_factory=dict)
    """By method."""
    extensions: Sequence[Extension] = ()
    max_buffer_bytes: int | None = None
    backend: str = "cpu"
    backend_library: Path | None = None
    """For this machine."""


class Translation:
    """Its files last as long as it does."""

    def __init__(self, program: Program, settings: Settings, say: Progress = silence) -> None:
        self.settings, self._say = settings, say
        extensions = list(settings.extensions)
        if draws(program) and not any(rng.SEED in one.procedures for one in extensions):
            extensions.append(rng.extension())
        self._folder, self._lock = OwnedFolder(), threading.Lock()
        self._built: dict[str, Path] = {}
        name = settings.name
        self._weights = self._folder.path / f"{name}.weights"

        say("Planning memory and generating C")
        offloader = BACKENDS[settings.backend].offloader
        plan = make_plan(program, self._weights, settings.max_buffer_bytes, bool(offloader))
        is_small = plan.weights.size <= options.MOST_EMBEDDED_BYTES
        storage = settings.weights or ("embedded" if is_small else "file")
        self.weights_file = self._weights if storage == "file" else None
        self.embedded_weights = None if self.weights_file else self._weights
        signature = describe.signature(
            plan,
            name,
            settings.description,
            settings.labels,
            storage,
            settings.quantize,
            settings.example_shapes,
            extensions,
        )
        description = json.dumps({**signature, "backend": settings.backend})
        self.signature: dict[str, Any] = json.loads(description)
        generated = generate(
            plan,
            name,
            description,
            storage == "embedded",
            extensions,
            offloader,
            BACKENDS[settings.backend].is_reference,
        )
        self.sources = generated.sources
        self.facts = {
            graph.name: step_facts.method_facts(graph, generated.steps[graph.name])
            for graph in program.methods
        }
        self.explanation = describe.explanation(
            plan, generated, self.facts, name, storage, settings.backend
        )

    def build(self, target: Target) -> Path:
        name, imports = self.settings.name, BACKENDS[self.settings.backend].imports_on(target)
        with self._lock:
            if target.name not in self._built:
                self._say(f"Building for {target.name}")
                path = self._folder.path / target.name / target.library_file(name)
                toolchain.build_library(
                    name, self.sources, target, path, self.embedded_weights, imports
                )
                doctor.check_library(path, name, target, imports)
                self._built[target.name] = path
            return self._built[target.name]

    def run(self, runner: emulate.Runner, samples: Sequence[Sample], **how: Any) -> emulate.Result:
        """In order, from the initial state and seed 0. `how` goes to the runner."""
        how = backend_choice.run_options(
            self.settings.backend, self.settings.backend_library, runner.target, **how
        )
        calls = [emulate.Call(sample.method, sample.inputs) for sample in samples]
        has_seed = any(one["name"] == rng.SEED.name for one in self.signature["procedures"])
        first = [emulate.Call(rng.SEED.name, [np.array(0, np.int64)])] * has_seed
        result = runner.run(
            self.build(runner.target), self.settings.name, first + calls, self.weights_file, **how
        )
        outputs, runners = result.outputs[len(first) :], result.runners_after[len(first) :]
        return replace(result, outputs=outputs, runners_after=runners)


def optimized(
    methods: Sequence[AtenMethod],
    quantize: str | None = None,
    max_buffer_bytes: int | None = None,
    backend: str = "cpu",
) -> Program:
    """Tables that would not fit `max_buffer_bytes` are split."""
    bytes_each = {None: 4, "f16": 2}.get(quantize, _MOST_BYTES_OF_AN_INTEGER_WEIGHT)
    most_weights = max_buffer_bytes and int(max_buffer_bytes / bytes_each)
    return optimize(lower(methods, most_weights), quantize, BACKENDS[backend].tuning)

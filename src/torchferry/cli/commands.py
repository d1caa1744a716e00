"""What the commands do. Each checks its options first, and only then imports torch."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from torchferry import emulate, packages, targets, terminal
from torchferry.bindings.python.fallback import FallbackWarning
from torchferry.cli import input_specs, labels, summaries
from torchferry.errors import (
    BackendError,
    BuildError,
    EmulatorError,
    Error,
    MismatchError,
    UsageError,
)
from torchferry.formats import input_files
from torchferry.targets import Target

if TYPE_CHECKING:
    from torchferry.api.library import Library
    from torchferry.check.report import Report
    from torchferry.programs.llm.session import LlmSession

Step = Callable[[str], None]

_AUTO_VERIFY_SECONDS = 5.0
_NOT_RUN = "headers and imports only"


@dataclass(frozen=True)
class ModelOptions:
    model: str
    inputs: Sequence[str]
    samples: Sequence[Path]
    trust: bool
    quantize: str | None = None
    context: int | None = None
    max_buffer_bytes: int | None = None
    labels: Path | None = None
    weights: str | None = None
    name: str | None = None
    check_name: Callable[[str], None] = field(default=lambda name: None)
    backend: str = "cpu"
    backend_library: Path | None = None

    def for_each_backend(self, names: Sequence[str] | None, library: Path | None) -> list[Self]:
        distinct = list(dict.fromkeys(map(str, names or ["cpu"])))
        if library and "xnnpack" not in distinct:
            raise UsageError("--backend-library names an XNNPACK, and goes with --backend xnnpack")
        if library and not library.expanduser().is_file():
            raise UsageError(f"--backend-library: {library} is not a file")
        return [
            replace(self, backend=name, backend_library=library if name == "xnnpack" else None)
            for name in distinct
        ]

    def with_backend(self, names: Sequence[str] | None, library: Path | None) -> Self:
        chosen, *others = self.for_each_backend(names, library)
        if others:
            raise UsageError("a library has one back end; only verify and bench take several")
        return chosen

    @cached_property
    def language_model_name(self) -> str | None:
        if self.model == "sample:phi":
            return "phi"
        is_checkpoint = os.path.isfile(os.path.join(os.path.expanduser(self.model), "config.json"))
        if not (is_checkpoint or self.model.startswith("hf:")):
            return None
        from torchferry.programs.llm import detect

        return detect.language_model_name(self.model.removeprefix("hf:"))

    @property
    def is_language_model(self) -> bool:
        return self.language_model_name is not None

    def check_suggested_name(self, name: str) -> None:
        try:
            self.check_name(self.name or name)
        except UsageError as error:
            raise UsageError(f"{error} (--name)") from error

    @property
    def shared(self) -> dict[str, Any]:
        """What `compile` and `compile_llm` both take."""
        given = {
            "name": self.name,
            "weights": self.weights and str(self.weights),
            "quantize": self.quantize and str(self.quantize),
            "max_buffer_bytes": self.max_buffer_bytes,
            "backend": self.backend,
            "backend_library": self.backend_library,
        }
        return {key: value for key, value in given.items() if value is not None}


def build(
    options: ModelOptions, kind: str, names: Sequence[str], out: Path, version: str, verify: str
) -> None:
    chosen = packages.choose_targets(kind, _split(names) or None)
    packages.check_request(kind, "model" if options.name is None else options.name, version, chosen)
    check_folder("--out", out)
    if verify == "always":
        for target in chosen:
            emulate.runner(target)

    options = replace(options, check_name=lambda name: packages.check_request(kind, name, version))
    with terminal.progress() as step:
        library = compile_model(options, step)
        # Every check comes before the first package, so that a failure leaves none.
        checks = [_check(library, target, verify) for target in chosen]
        step(f"Writing to {out}")
        files = library.package(kind, [target.name for target in chosen], out, version)
    written = [(str(file), terminal.format_size(_size(file))) for file in files]
    if kind == "wheel":
        rows = [(*row, check) for row, check in zip(written, checks, strict=True)]
        terminal.table(("file", "size", "checked"), rows)
    else:
        terminal.table(("file", "size"), written)
        names = [target.name for target in chosen]
        terminal.table(("target", "checked"), list(zip(names, checks, strict=True)))
    for loss in library.losses:
        terminal.say(f"{options.quantize} cost {loss}")


def _size(path: Path) -> int:
    return sum(file.lstat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def _check(library: "Library", target: Target, verify: str) -> str:
    """Build the target's library, run it if `verify` says so, and say what was done."""
    library.build(target.name)
    if verify == "never":
        return f"{_NOT_RUN} (--verify never)"
    if verify == "auto":
        try:
            seconds = library.estimate_verify_seconds(target.name)
        except EmulatorError as error:
            return f"{_NOT_RUN} ({error})"
        if seconds > _AUTO_VERIFY_SECONDS:
            return f"{_NOT_RUN} (--verify always: about {terminal.format_duration(seconds)})"
    has_no_library = library.backend == "xnnpack" and target != targets.host()
    try:
        report = library.verify(target.name, backend="cpu" if has_no_library else None)
    except EmulatorError as error:  # such as a missing stand-in for Accelerate
        if verify == "always":
            raise
        return f"{_NOT_RUN} ({error})"
    backend = "" if library.backend == "cpu" else f"; {report.backend_in_brief}"
    return f"{report.verdict} {report.how} ({report.figures}{backend})"


def verify(
    each: Sequence[ModelOptions],
    names: Sequence[str],
    cpu: str | None,
    paths: Sequence[Path],
    method: str | None,
) -> None:
    chosen = targets.resolve(_split(names)) if names else []
    for target in chosen or [targets.host()]:
        emulate.runner(target, cpu)
    if method and not paths:
        raise UsageError("--method says where files of inputs go, and none are given")
    files = [input_files.read(path) for path in paths]

    outcomes: list[Report | Error] = []
    try:
        with terminal.progress() as step:
            for options in each:
                outcomes.extend(_verified(options, step, chosen, cpu, files, method))
    finally:
        for outcome in outcomes:
            if not isinstance(outcome, Error):
                terminal.say(str(outcome))
    failures = [outcome for outcome in outcomes if isinstance(outcome, Error)]
    if failures:
        raise type(failures[0])("\n".join(map(str, failures)))


def _verified(
    options: ModelOptions,
    step: Step,
    chosen: Sequence[Target],
    cpu: str | None,
    files: Sequence[input_files.InputFile],
    method: str | None,
) -> Iterator["Report | Error"]:
    """A failed check is an outcome, so that the other targets and back ends get their turn."""
    label = "" if options.backend == "cpu" else f"{options.backend}: "
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*, verify for ", FallbackWarning)  # as we will
            library, calls = compile_model(options, step), None
    except (MismatchError, BackendError) as error:
        yield type(error)(f"{label}{error}")
        return
    from torchferry.backends import BACKENDS

    if files:
        entry = input_files.choose_method(library.signature, method, files)
        method, calls = entry["name"], input_files.arrange_calls(files, entry["inputs"])
    for target in chosen or [BACKENDS[options.backend].nearest_target()]:
        try:
            yield library.verify(target.name, cpu, inputs=calls, method=method, flat=True)
        except (MismatchError, BackendError, BuildError, EmulatorError) as error:
            yield type(error)(f"{label}{error}")


def inspect(options: ModelOptions) -> None:
    with terminal.progress() as step:
        library = compile_model(options, step)
    terminal.say(library.explain())
    summaries.print_description(library.signature)
    if "llm" in library.signature:
        summaries.print_memory_budget(library.signature)


def compile_language_model(options: ModelOptions, step: Step) -> "Library[LlmSession]":
    import torchferry

    if options.inputs or options.labels:
        raise UsageError(
            f"{options.model} is a language model, which takes neither --input nor --labels; "
            "--context sets its length"
        )
    if options.samples:
        raise UsageError(f"{options.model} is a language model, which takes no sample files")
    options.check_suggested_name(str(options.language_model_name))
    return torchferry.compile_llm(options.model, options.context, progress=step, **options.shared)


def compile_model(options: ModelOptions, step: Step) -> "Library":
    specs = input_specs.parse(options.inputs)
    names = labels.read(options.labels.expanduser()) if options.labels else None
    samples = [input_files.read(path.expanduser()) for path in options.samples]
    step(f"Loading {options.model}")
    if options.is_language_model:
        return compile_language_model(options, step)
    if options.context is not None:
        raise UsageError(f"--context is for a causal language model, and {options.model} is none")
    import torch

    import torchferry
    from torchferry.capture import retrace
    from torchferry.importers.load import load

    source = load(options.model, options.trust)
    options.check_suggested_name(source.name)
    if specs.inputs:
        args, dynamic_shapes = input_specs.make_examples(specs, source.args or ())
        if len(args) < (count := len(source.args or ())):
            step(f"Note: {options.model} has {count} inputs; --input gives {len(args)}")
        is_exported = isinstance(source.model, torch.export.ExportedProgram)
        if is_exported and retrace.has_unbounded_input(source.model):
            dynamic_shapes = dynamic_shapes or (None,) * len(args)
        source = replace(source, args=args, kwargs=None, dynamic_shapes=dynamic_shapes)
    elif source.args is None and not source.methods:
        raise UsageError(
            f"{options.model} has no example inputs; describe each input, as in "
            "--input 'float32[1,3,224,224]'"
        )
    return torchferry.compile(
        source, labels=names, samples=samples, progress=step, **options.shared
    )


def _split(names: Sequence[str]) -> list[str]:
    return [name.strip().lower() for text in names for name in text.split(",")]


def check_folder(option: str, folder: Path) -> None:
    """`folder` need not exist yet, but it must be possible to make it and write there."""
    folder = folder.absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise UsageError(f"{option}: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise UsageError(f"{option}: {nearest} is not writable")

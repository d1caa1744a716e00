"""MODEL, and compiling it. Options are checked first, and only then is torch imported."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchferry.backends import taking_a_library
from torchferry.cli import input_specs, labels
from torchferry.errors import UsageError
from torchferry.formats import input_files

if TYPE_CHECKING:
    from torchferry.api.library import Library
    from torchferry.importers.source import Source

from torchferry.cli.options import CHECKPOINT_KINDS, ModelOptions
from torchferry.programs.checkpoint_kind import CheckpointKind

Step = Callable[[str], None]
CheckName = Callable[[str], None]


@dataclass(frozen=True)
class Model:
    options: ModelOptions
    backend: str
    backend_library: Path | None

    @cached_property
    def _recognised(self) -> tuple[CheckpointKind | None, str]:
        found = ((kind, kind.name_of(self.options.model)) for kind in CHECKPOINT_KINDS)
        return next(((kind, name) for kind, name in found if name), (None, ""))

    @property
    def kind(self) -> CheckpointKind | None:
        """None for a plain model."""
        return self._recognised[0]

    def compile(self, step: Step, check_name: CheckName = lambda name: None) -> "Library[Any]":
        """`check_name` sees the library's name as soon as that is known."""
        options, model = self.options, self.options.model
        specs = input_specs.parse(options.inputs or ())
        names = labels.read(options.labels.expanduser()) if options.labels else None
        samples = [input_files.read(path.expanduser()) for path in options.samples or ()]
        given = {
            "name": options.name,
            "weights": options.weights and str(options.weights),
            "quantize": options.quantize and str(options.quantize),
            "max_buffer_bytes": options.max_buffer_bytes,
            "backend": self.backend,
            "backend_library": self.backend_library,
            "progress": step,
        }
        shared: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
        step(f"Loading {model}")
        kind, name = self._recognised
        if kind:
            if options.inputs or options.labels:
                raise UsageError(
                    f"{model} is {kind.noun}, which takes neither --input nor --labels; "
                    "--context sets its length"
                )
            if samples:
                raise UsageError(f"{model} is {kind.noun}, which takes no sample files")
            _check_name(options.name or name, check_name)
            return kind.compile(model, context=options.context, **shared)
        if options.context is not None:
            nouns = " or ".join(kind.noun for kind in CHECKPOINT_KINDS)
            raise UsageError(f"--context is for {nouns}, and {model} is none")
        from torchferry.importers.load import load
        from torchferry.programs.plain import compile

        source = load(model, options.trust)
        _check_name(options.name or source.name, check_name)
        return compile(
            _with_inputs(source, specs, model, step), labels=names, samples=samples, **shared
        )


def _check_name(name: str, check: CheckName) -> None:
    try:
        check(name)
    except UsageError as error:
        raise UsageError(f"{error} (--name)") from error


def _with_inputs(
    source: "Source", specs: input_specs.InputSpecs, model: str, step: Step
) -> "Source":
    import torch

    from torchferry.capture import retrace

    if specs.inputs:
        args, dynamic_shapes = input_specs.make_examples(specs, source.args or ())
        if len(args) < (count := len(source.args or ())):
            step(f"Note: {model} has {count} inputs; --input gives {len(args)}")
        is_exported = isinstance(source.model, torch.export.ExportedProgram)
        if is_exported and retrace.has_unbounded_input(source.model):
            dynamic_shapes = dynamic_shapes or (None,) * len(args)
        source = replace(source, args=args, kwargs=None, dynamic_shapes=dynamic_shapes)
    elif source.args is None and not source.methods:
        raise UsageError(
            f"{model} has no example inputs; describe each input, as in "
            "--input 'float32[1,3,224,224]'"
        )
    return source


def for_each_backend(
    options: ModelOptions, names: Sequence[str] | None, library: Path | None
) -> list[Model]:
    distinct = list(dict.fromkeys(map(str, names or ["cpu"])))
    takers = [row.name for row in taking_a_library()]
    if library and set(takers).isdisjoint(distinct):
        raise UsageError(f"--backend-library goes with --backend {' or '.join(takers)}")
    if library and not library.expanduser().is_file():
        raise UsageError(f"--backend-library: {library} is not a file")
    return [Model(options, name, library if name in takers else None) for name in distinct]


def for_one_backend(
    options: ModelOptions, names: Sequence[str] | None, library: Path | None
) -> Model:
    chosen, *others = for_each_backend(options, names, library)
    if others:
        raise UsageError("a library has one back end; only verify and bench take several")
    return chosen

"""The `run` command."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchferry import terminal
from torchferry.cli import results
from torchferry.cli.model import Model
from torchferry.cli.options import check_folder
from torchferry.errors import UsageError
from torchferry.formats import input_files

if TYPE_CHECKING:
    from torchferry.api.library import Library


def _flags(options: object) -> list[str]:
    given = (name for name, value in vars(options).items() if value is not None)
    return [f"--{name.replace('_', '-')}" for name in given]


def run(
    model: Model,
    paths: Sequence[Path],
    method: str | None,
    threads: int,
    save: Path | None,
    by_kind: Mapping[str, object],
) -> int:
    """Returns the exit status. `by_kind` has the options that each kind adds, by its noun."""

    def compile() -> "Library[Any]":
        with terminal.progress() as step:
            return model.compile(step)

    options, wants_tensors = model.options, bool(paths or method or save)
    nouns = {flag: noun for noun, own in by_kind.items() for flag in _flags(own)}
    if nouns and wants_tensors:
        raise UsageError(f"{next(iter(nouns))} does not go with files, --method or --save")
    kind = None if wants_tensors else model.kind
    for flag, noun in nouns.items():
        if not (kind and flag in _flags(by_kind[kind.noun])):
            raise UsageError(f"{flag} is for {noun}, and {options.model} is none")
    if kind:
        return kind.run(options.model, compile, by_kind[kind.noun], threads)
    if save:
        results.check_save_path(save)
        check_folder("--save", save.parent)
        for read in filter(None, (*paths, *(options.samples or ()), options.labels)):
            if save.exists() and read.exists() and save.samefile(read):
                raise UsageError(f"--save {save} would replace a file that this command reads")
    for path in paths:
        if options.model.startswith("hf:") and not (
            path.suffix[1:].isalnum() or os.path.exists(path)
        ):
            raise UsageError(f"{path}: no such file; text for a language model follows --prompt")
    files = [input_files.read(path) for path in paths]
    with terminal.progress() as step:
        library = model.compile(step)
        chosen = input_files.choose_method(library.signature, method, files)
        name = chosen["name"]
        step(f"Running {name} on {', '.join(map(str, paths)) or 'the example inputs'}")
        inputs = (
            input_files.arrange(files, chosen["inputs"]) if files else library.example_inputs(name)
        )
        arrays = library.session(threads=threads).run_flat(name, inputs)
        if files and options.quantize:  # the build was not judged on them
            library.verify(inputs=tuple(inputs), method=name, flat=True, allow_fallback=True)
    outputs = {e["name"]: array for e, array in zip(chosen["outputs"], arrays, strict=True)}
    results.print_outputs(outputs, library.signature["labels"])
    if save:
        results.save(save, outputs)
    return 0

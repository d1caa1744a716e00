"""The `run` command."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torchferry.cli import arrays, summaries, terminal
from torchferry.cli.commands import ModelOptions, check_folder, compile_model
from torchferry.errors import UsageError


def _default_method(methods: Mapping[str, Any], files: Sequence[arrays.InputFile]) -> str:
    """The first, or for an image the first that takes pixels."""
    has_image = any(file.is_image for file in files)
    seeing = (name for name, m in methods.items() if any(map(arrays.takes_pixels, m["inputs"])))
    return next(seeing if has_image else iter(()), next(iter(methods)))


def run(
    options: ModelOptions,
    paths: Sequence[Path],
    method: str | None,
    threads: int,
    save: Path | None,
) -> None:
    if save:
        arrays.check_save_path(save)
        check_folder("--save", save.parent)
    files = [arrays.read(path) for path in paths]
    with terminal.progress() as step:
        library = compile_model(options, step)
        methods = {entry["name"]: entry for entry in library.signature["methods"]}
        name = _default_method(methods, files) if method is None else method
        if name not in methods:
            raise UsageError(f"--method {name!r}: the model's methods are {', '.join(methods)}")
        step(f"Running {name} on {', '.join(map(str, paths)) or 'the example inputs'}")
        inputs = (
            arrays.arrange(files, methods[name]["inputs"])
            if files
            else library.example_inputs(name)
        )
        results = library.session(threads=threads).run_flat(name, inputs)
    outputs = {e["name"]: array for e, array in zip(methods[name]["outputs"], results, strict=True)}
    summaries.print_outputs(outputs, library.signature["labels"])
    if save:
        arrays.save(save, outputs)

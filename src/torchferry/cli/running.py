"""The `run` command."""

from collections.abc import Sequence
from pathlib import Path

from torchferry.cli import arrays, summaries, terminal
from torchferry.cli.commands import ModelOptions, check_folder, compile_model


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
        chosen = arrays.choose_method(library.signature, method, files)
        name = chosen["name"]
        step(f"Running {name} on {', '.join(map(str, paths)) or 'the example inputs'}")
        inputs = arrays.arrange(files, chosen["inputs"]) if files else library.example_inputs(name)
        results = library.session(threads=threads).run_flat(name, inputs)
    outputs = {e["name"]: array for e, array in zip(chosen["outputs"], results, strict=True)}
    summaries.print_outputs(outputs, library.signature["labels"])
    if save:
        arrays.save(save, outputs)

"""The `run` command."""

import os
from collections.abc import Sequence
from pathlib import Path

from torchferry import terminal
from torchferry.cli import saving, summaries
from torchferry.cli.commands import ModelOptions, check_folder, compile_model
from torchferry.errors import UsageError
from torchferry.formats import input_files
from torchferry.programs.llm import chat


def run(
    options: ModelOptions,
    paths: Sequence[Path],
    method: str | None,
    threads: int,
    save: Path | None,
    talk: chat.Talk,
) -> int:
    """Returns the exit status."""
    wants_tensors = bool(paths or method or save)
    if talk.flags and wants_tensors:
        raise UsageError(f"{talk.flags[0]} does not go with files, --method or --save")
    if not wants_tensors and options.is_language_model:
        return chat.run(options, talk, threads)
    if talk.flags:
        raise UsageError(
            f"{talk.flags[0]} is for a causal language model, and {options.model} is none"
        )
    if save:
        saving.check_save_path(save)
        check_folder("--save", save.parent)
        for read in filter(None, (*paths, *options.samples, options.labels)):
            if save.exists() and read.exists() and save.samefile(read):
                raise UsageError(f"--save {save} would replace a file that this command reads")
    for path in paths:
        if options.model.startswith("hf:") and not (
            path.suffix[1:].isalnum() or os.path.exists(path)
        ):
            raise UsageError(f"{path}: no such file; text for a language model follows --prompt")
    files = [input_files.read(path) for path in paths]
    with terminal.progress() as step:
        library = compile_model(options, step)
        chosen = input_files.choose_method(library.signature, method, files)
        name = chosen["name"]
        step(f"Running {name} on {', '.join(map(str, paths)) or 'the example inputs'}")
        inputs = (
            input_files.arrange(files, chosen["inputs"]) if files else library.example_inputs(name)
        )
        results = library.session(threads=threads).run_flat(name, inputs)
        if files and options.quantize:  # the build was not judged on them
            library.verify(inputs=tuple(inputs), method=name, flat=True, allow_fallback=True)
    outputs = {e["name"]: array for e, array in zip(chosen["outputs"], results, strict=True)}
    summaries.print_outputs(outputs, library.signature["labels"])
    if save:
        saving.save(save, outputs)
    return 0

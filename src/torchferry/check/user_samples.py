"""The user's own inputs: `samples=` of a build, and `inputs=` of `verify` and `benchmark`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torchferry.artifact.artifact import Artifact
from torchferry.artifact.options import as_arguments
from torchferry.check.checker import Checker
from torchferry.check.tolerance import Sample
from torchferry.errors import UsageError
from torchferry.formats import input_files
from torchferry.formats.input_files import InputFile
from torchferry.halves import as_tensor

Given = dict[str | None, list[Any]]
"""Calls and files, by method. None is the method that each one suits."""


def read(samples: Any) -> Given:
    """Before any slow work, so that a wrong path is told at once."""
    by_method = (
        samples if isinstance(samples, Mapping) else {None: [] if samples is None else samples}
    )
    given: Given = {}
    for method, own in by_method.items():
        items = [own] if isinstance(own, str | os.PathLike) else own
        if not isinstance(items, list | tuple):
            raise UsageError(
                "samples must be a list of calls or files, or map the names of methods to such "
                f"lists; it holds a {type(own).__name__}"
            )
        given[method] = [
            input_files.read(Path(one).expanduser()) if isinstance(one, str | os.PathLike) else one
            for one in items
        ]
    return given


def _as_tensor(argument: Any, dtype: np.dtype[Any]) -> torch.Tensor:
    is_tensor = isinstance(argument, torch.Tensor)
    return argument.detach() if is_tensor else as_tensor(np.array(argument, dtype))


def answered(
    artifact: Artifact, checker: Checker, inputs: Any, method: str | None, is_flat: bool
) -> list[Sample]:
    """`inputs` is one call or a list of calls, as `Library.verify` takes them."""
    name, calls = method or next(iter(checker.methods)), []
    dtypes = [example.dtype for example in checker.example_inputs(name)]
    with artifact.session() as session:  # it says what is wrong with a call better than eager
        for call in inputs if isinstance(inputs, list) else [inputs]:
            args, kwargs = ((), call) if isinstance(call, Mapping) else (as_arguments(call), {})
            flat = args if is_flat else artifact.structures[name].flatten(args, kwargs)
            session.run_flat(name, flat)
            calls.append(list(map(_as_tensor, flat, dtypes)))
    if not calls:
        raise UsageError("inputs: the list holds no call")
    return checker.samples_for(name, calls)


def runs(artifact: Artifact, checker: Checker, given: Given) -> Iterator[Sequence[Sample]]:
    """Each starts from the initial state."""
    signature = artifact.signature
    for method, items in given.items():
        files = [item for item in items if isinstance(item, InputFile)]
        if calls := [item for item in items if not isinstance(item, InputFile)]:
            yield answered(artifact, checker, calls, method, False)
        while files:
            entry = input_files.choose_method(signature, method, files[:1])
            if len(entry["inputs"]) > 1:  # the picture may be a later input
                entry = input_files.choose_method(signature, method, files[: len(entry["inputs"])])
            count = input_files.files_per_call(files, entry["inputs"])
            call, files = input_files.arrange(files[:count], entry["inputs"]), files[count:]
            yield answered(artifact, checker, [tuple(call)], entry["name"], True)

"""`samples=`: realistic inputs besides the examples, which a build is checked and judged on."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from torchferry import emulate
from torchferry.api.library import Library
from torchferry.artifact.session import seeded
from torchferry.check.eager import Oracle
from torchferry.check.quantization.pictures import natural_calls
from torchferry.check.tolerance import Sample
from torchferry.errors import UsageError
from torchferry.formats import input_files
from torchferry.formats.input_files import InputFile
from torchferry.halves import as_tensor
from torchferry.targets import host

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


def _runs(library: Library[Any], given: Given) -> Iterator[Sequence[Sample]]:
    signature = library.signature
    for method, items in given.items():
        files = [item for item in items if isinstance(item, InputFile)]
        if calls := [item for item in items if not isinstance(item, InputFile)]:
            yield library._samples(calls, method, False)
        while files:
            entry = input_files.choose_method(signature, method, files[:1])
            if len(entry["inputs"]) > 1:  # the picture may be a later input
                entry = input_files.choose_method(signature, method, files[: len(entry["inputs"])])
            count = input_files.files_per_call(files, entry["inputs"])
            call, files = input_files.arrange(files[:count], entry["inputs"]), files[count:]
            yield library._samples([tuple(call)], entry["name"], True)


def checked(library: Library[Any], oracle: Oracle, given: Given) -> list[Sample]:
    """Raise MismatchError unless the float32 library matches eager on them."""
    found: list[Sample] = []
    for samples in _runs(library, given):
        with seeded(library.session()) as session:
            outputs = (session.run_flat(one.method, one.inputs) for one in samples)
            oracle.compare(samples, outputs, "on the samples", emulate.runner(host()))
        found += samples
    return found


def to_judge(oracle: Oracle, samples: Sequence[Sample]) -> Sequence[Sample]:
    """The examples, with a photograph for a made-up picture, and then the user's samples."""
    calls = [
        (name, call)
        for name, method in oracle.methods.items()
        for call in natural_calls(method.aten, method.examples)
    ]
    has_state = any(method.aten.updates for method in oracle.methods.values())
    if not (samples or has_state) and all(
        call is oracle.methods[name].examples for name, call in calls
    ):
        return oracle.samples
    calls += [(one.method, list(map(as_tensor, one.inputs))) for one in samples]
    return oracle.samples_of(calls * (1 + has_state))  # errors in the state show in later calls

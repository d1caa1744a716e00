"""The arguments that several commands share. Nothing slow is imported here."""

import functools
import operator
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from enum import StrEnum
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from torchferry.errors import UsageError
from torchferry.packages import KINDS
from torchferry.programs.checkpoint_kind import CheckpointKind
from torchferry.programs.llm.command_line import LanguageModel
from torchferry.quant import FORMATS

_USUAL_TARGETS = "; ".join(
    f"for {name}, {' and '.join(kind.usual_targets)}"
    for name, kind in KINDS.items()
    if kind.usual_targets != ("host",)
)


class Verify(StrEnum):
    AUTO = "auto"
    ALWAYS = "always"
    NEVER = "never"


class Weights(StrEnum):
    EMBEDDED = "embedded"
    FILE = "file"


if TYPE_CHECKING:
    Quantize = str
else:
    Quantize = StrEnum("Quantize", {name: name for name in FORMATS})

Targets = Annotated[
    list[str] | None,
    typer.Option(
        "--target",
        metavar="TARGET",
        help="A target, a group such as ios, host or all. Repeatable. "
        f"Default: host; {_USUAL_TARGETS}; "
        "to verify a back end that this machine lacks, a target that has it.",
    ),
]
Files = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[FILE]...",
        help="An image, .npy or JSON file for each input, or one .npz or JSON object with all "
        "of them by name. Default: the example inputs.",
    ),
]
SampleFiles = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[FILE]...",
        help="Samples: realistic inputs, as for run. They check the build, and judge quantizing.",
    ),
]
MethodOption = Annotated[
    str | None,
    typer.Option(help="Default: the first method; for an image, the first that takes pixels."),
]
Threads = Annotated[int, typer.Option(min=1, metavar="N", help="Threads to run on.")]
Debug = Annotated[bool, typer.Option("--debug", help="Show tracebacks and all warnings.")]


CHECKPOINT_KINDS: tuple[CheckpointKind, ...] = (LanguageModel(),)
"""MODEL is compiled as the first of these that recognises it, and otherwise as a plain model."""


@dataclass(frozen=True)
class ModelOptions:
    """What every command that compiles takes."""

    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="hf:ID, hf:FOLDER, file.py:factory, .pt2, TorchScript, "
            "sample:classifier or sample:phi.",
        ),
    ]
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input",
            metavar="SPEC",
            help="An input's type and shape, such as 1x3x224x224, 'float32[1,3,224,224]' or "
            "'int64[1,n<=512]'. Repeat it for each input. Replaces the model's own examples.",
        ),
    ] = None
    name: Annotated[
        str | None, typer.Option(help="The library's and package's name. Default: made from MODEL.")
    ] = None
    weights: Annotated[
        Weights | None,
        typer.Option(
            help="In the library, or in a file beside it. Default: embedded up to 256 MB."
        ),
    ] = None
    labels: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The classes' names: one to a line, or as JSON."),
    ] = None
    quantize: Annotated[
        Quantize | None,
        typer.Option(case_sensitive=False, help="Smaller weights, at a measured cost in accuracy."),
    ] = None
    samples: Annotated[
        list[Path] | None,
        typer.Option(
            "--sample", metavar="FILE", help="A sample file, as given to build. Repeatable."
        ),
    ] = None
    context: Annotated[
        int | None,
        typer.Option(
            min=2,
            metavar="N",
            help="The tokens that a language model holds. Default: 2048, or its own limit if less.",
        ),
    ] = None
    max_buffer_bytes: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="The largest mapping or allocation. "
            "Default: 256 MB for a language model, else none.",
        ),
    ] = None
    trust: Annotated[
        bool, typer.Option("--trust", help="Let a model file run code or use files.")
    ] = False
    debug: Debug = False


def taking(**groups: type) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds the fields of dataclasses to a command's options. It gets an instance of each."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def expanded(**given: Any) -> None:
            instances = {
                key: group(**{field.name: given[field.name] for field in fields(group)})
                for key, group in groups.items()
            }
            command(**{name: given[name] for name in own}, **instances)

        def parameters(function: Callable[..., object]) -> dict[str, Parameter]:
            found = signature(function).parameters.items()
            return {
                name: one.replace(kind=Parameter.KEYWORD_ONLY)
                for name, one in found
                if name not in groups and one.kind != Parameter.VAR_KEYWORD
            }

        own = parameters(command)
        every = functools.reduce(operator.or_, map(parameters, groups.values()), own)
        required_first = sorted(every.values(), key=lambda one: one.default is not Parameter.empty)
        expanded.__signature__ = Signature(required_first)  # type: ignore[attr-defined]
        expanded.__annotations__ = {name: one.annotation for name, one in every.items()}
        return expanded

    return decorate


def split_targets(names: Sequence[str]) -> list[str]:
    return [name.strip().lower() for text in names for name in text.split(",")]


def check_folder(option: str, folder: Path) -> None:
    """`folder` need not exist yet, but it must be possible to make it and write there."""
    folder = folder.absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise UsageError(f"{option}: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise UsageError(f"{option}: {nearest} is not writable")

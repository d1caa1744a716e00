"""The arguments that several commands share. Nothing slow is imported here."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Verify(StrEnum):
    AUTO = "auto"
    ALWAYS = "always"
    NEVER = "never"


class Weights(StrEnum):
    EMBEDDED = "embedded"
    FILE = "file"


class Quantize(StrEnum):
    INT8 = "int8"
    INT8_BLOCKS = "int8-blocks"
    INT4 = "int4"
    F16 = "f16"


Model = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="hf:ID, hf:FOLDER, file.py:factory, .pt2, TorchScript, "
        "sample:classifier or sample:phi.",
    ),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        metavar="SPEC",
        help="An input's type and shape, such as 1x3x224x224, 'float32[1,3,224,224]' or "
        "'int64[1,n<=512]'. Repeat it for each input. Replaces the model's own examples.",
    ),
]
Targets = Annotated[
    list[str] | None,
    typer.Option(
        "--target",
        metavar="TARGET",
        help="A target, a group such as ios, host or all. Repeatable. "
        "Default: host, but for flutter and xcframework all, "
        "and to verify an Apple back end an Apple target.",
    ),
]
WeightsOption = Annotated[
    Weights | None,
    typer.Option(help="In the library, or in a file beside it. Default: embedded up to 256 MB."),
]
Labels = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The classes' names: one to a line, or as JSON."),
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
Samples = Annotated[
    list[Path] | None,
    typer.Option("--sample", metavar="FILE", help="A sample file, as given to build. Repeatable."),
]
MethodOption = Annotated[
    str | None,
    typer.Option(help="Default: the first method; for an image, the first that takes pixels."),
]
QuantizeOption = Annotated[
    Quantize | None,
    typer.Option(case_sensitive=False, help="Smaller weights, at a measured cost in accuracy."),
]
Context = Annotated[
    int | None,
    typer.Option(
        min=2,
        metavar="N",
        help="The tokens that a language model holds. Default: 2048, or its own limit if less.",
    ),
]
BufferLimit = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="N",
        help="The largest mapping or allocation. Default: 256 MB for a language model, else none.",
    ),
]
Threads = Annotated[int, typer.Option(min=1, metavar="N", help="Threads to run on.")]
Trust = Annotated[bool, typer.Option("--trust", help="Let a model file run code or use files.")]
Debug = Annotated[bool, typer.Option("--debug", help="Show tracebacks and all warnings.")]

"""The back ends as options, and as `targets` lists them. Nothing slow is imported here."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from torchferry import terminal

APPLE_CHECK = "torchferry verify sample:classifier --backend accelerate --backend metal"


class Backend(StrEnum):
    CPU = "cpu"
    REFERENCE = "reference"
    ACCELERATE = "accelerate"
    XNNPACK = "xnnpack"
    METAL = "metal"


_ROWS = {
    Backend.CPU: ("all", "our tuned kernels; the default", "as above"),
    Backend.REFERENCE: ("all", "plain C, for telling a kernel's fault", "as above"),
    Backend.ACCELERATE: ("ios, macos", "large matmuls and convolutions", "with OpenBLAS for it"),
    Backend.XNNPACK: ("all", "convolutions and linear layers", "run natively, on linux-x86_64"),
    Backend.METAL: ("ios, macos", "the model, on the GPU", "on a simulated GPU"),
}

# A list, even where one is allowed, since the last of several would win in silence.
One = Annotated[
    list[Backend] | None,
    typer.Option("--backend", case_sensitive=False, help="What runs the model. Default: cpu."),
]
Several = Annotated[
    list[Backend] | None,
    typer.Option(
        "--backend", case_sensitive=False, help="What runs the model. Repeatable. Default: cpu."
    ),
]
Library = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="This machine's XNNPACK. Default: $TORCHFERRY_XNNPACK, or the system's.",
    ),
]


def print_table() -> None:
    terminal.table(
        ("back end", "targets", "runs", "tested on x86-64 Linux"),
        [(name, *row) for name, row in _ROWS.items()],
    )
    terminal.say(
        "\nMetal and Accelerate have not run on Apple hardware, and no speed is claimed for them."
        f"\nOn a Mac, this checks both against PyTorch:\n  {APPLE_CHECK}"
    )

"""The back ends as options, and as `targets` lists them. Nothing slow is imported here."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from torchferry import terminal
from torchferry.backends import BACKENDS, taking_a_library

if TYPE_CHECKING:
    Backend = str
else:
    Backend = StrEnum("Backend", list(BACKENDS))

_APPLE = [row for row in BACKENDS.values() if row.stand_in and "macos" in (row.systems or ())]
APPLE_CHECK = "torchferry verify sample:classifier" + "".join(
    f" --backend {row.name}" for row in _APPLE
)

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
        help=" ".join(
            f"This machine's {row.title}. Default: ${row.library_variable}, or the system's."
            for row in taking_a_library()
        ),
    ),
]


def print_table() -> None:
    terminal.table(
        ("back end", "targets", "runs", "tested on x86-64 Linux"),
        [
            (row.name, ", ".join(row.systems or ["all"]), row.runs, row.evidence)
            for row in BACKENDS.values()
        ],
    )
    terminal.say(
        f"\n{' and '.join(row.title for row in _APPLE)} have not run on Apple hardware, and no "
        f"speed is claimed for them.\nOn a Mac, this checks them against PyTorch:\n  {APPLE_CHECK}"
    )

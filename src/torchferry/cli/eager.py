"""The `eager` command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from torchferry import terminal
from torchferry.cli.options import check_folder, split_targets


class Companion(StrEnum):
    TORCHVISION = "torchvision"


def eager(
    targets: Annotated[
        list[str] | None,
        typer.Option(
            "--target",
            metavar="TARGET",
            help="A target, a group such as ios, host or all. Repeatable. Default: host.",
        ),
    ] = None,
    companions: Annotated[
        list[Companion] | None,
        typer.Option("--with", help="Also repack this installed package's Python code."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write.")] = Path("dist"),
) -> None:
    """Write wheels of a small package named torch, which runs eager code."""
    from torchferry.eager import write_wheels

    out = out.expanduser()
    check_folder("--out", out)
    with terminal.progress() as step:
        step(f"Writing to {out}")
        files = write_wheels(
            split_targets(targets or ["host"]),
            out,
            with_torchvision=Companion.TORCHVISION in (companions or ()),
        )
    rows = [(str(file), terminal.format_size(file.stat().st_size)) for file in files]
    terminal.table(("file", "size"), rows)

"""The `eager` command."""

from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from torchferry import terminal
from torchferry.cli.options import check_folder, split_targets
from torchferry.errors import BuildError, EmulatorError, Error, MismatchError
from torchferry.targets import Target, resolve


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
    verify: Annotated[
        bool,
        typer.Option("--verify", help="Run each wheel's native library, under emulation."),
    ] = False,
) -> None:
    """Write wheels of a small package named torch, which runs eager code."""
    from torchferry import emulate
    from torchferry.eager import write_wheels

    out = out.expanduser()
    check_folder("--out", out)
    chosen = resolve(split_targets(targets or ["host"]))
    if verify:
        for target in chosen:
            emulate.runner(target)  # so that a missing emulator is found before the build
    with terminal.progress() as step:
        step(f"Writing to {out}")
        files = write_wheels(
            [target.name for target in chosen],
            out,
            with_torchvision=Companion.TORCHVISION in (companions or ()),
        )
    rows = [(str(file), terminal.format_size(file.stat().st_size)) for file in files]
    terminal.table(("file", "size"), rows)
    if verify:
        _verify(dict(zip(chosen, files, strict=False)))


def _verify(wheels: Mapping[Target, Path]) -> None:
    """A failure waits until the other targets have had their turn."""
    from torchferry.eager import verification

    reports, failures = [], list[Error]()
    with terminal.progress() as step:
        step("Recording native calls on this machine")
        calls = verification.record()
        for target, wheel in wheels.items():
            step(f"Replaying them on {target.name}")
            try:
                reports.append(verification.verify(wheel, target, calls))
            except (MismatchError, BuildError, EmulatorError) as error:
                failures.append(error)
    for report in reports:
        terminal.say(str(report))
    if failures:
        raise type(failures[0])("\n".join(map(str, failures)))

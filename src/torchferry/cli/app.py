"""The commands' arguments. Nothing slow is imported here."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer

from torchferry import terminal
from torchferry.cli import backends, doctor, eager, exiting
from torchferry.cli.options import (
    CHECKPOINT_KINDS,
    Debug,
    Files,
    MethodOption,
    ModelOptions,
    SampleFiles,
    Targets,
    Threads,
    Verify,
    taking,
)
from torchferry.packages import KINDS
from torchferry.targets import TARGETS, host

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        terminal.say(f"torchferry {metadata.version('torchferry')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
    debug: Debug = False,
) -> None:
    """Compile a PyTorch model into a small native library for iOS, Android and the desktops."""


@app.command()
@taking(options=ModelOptions)
def build(
    options: ModelOptions,
    files: SampleFiles = None,
    kind: Annotated[
        str, typer.Option("--as", metavar="KIND", help=f"{', '.join(KINDS)}.")
    ] = "wheel",
    targets: Targets = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write.")] = Path("dist"),
    version: Annotated[str, typer.Option(help="The package's version.")] = "1.0",
    verify: Annotated[
        Verify,
        typer.Option(help="Run each library against PyTorch; auto does where that takes seconds."),
    ] = Verify.AUTO,
    backend: backends.One = None,
    backend_library: backends.Library = None,
) -> None:
    """Compile MODEL, check it and package it for each target."""
    from torchferry.cli.build import build
    from torchferry.cli.model import for_one_backend

    options = replace(options, samples=[*(files or ()), *(options.samples or ())])
    model = for_one_backend(options, backend, backend_library)
    build(model, kind, targets or (), out.expanduser(), version, verify.value)


@app.command()
@taking(options=ModelOptions, **{kind.noun: kind.run_options for kind in CHECKPOINT_KINDS})
def run(
    options: ModelOptions,
    files: Files = None,
    method: MethodOption = None,
    threads: Threads = 1,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the outputs: .npy, .npz or .json.")
    ] = None,
    backend: backends.One = None,
    backend_library: backends.Library = None,
    **by_kind: object,
) -> None:
    """Compile MODEL and run it on this machine; with a language model, chat."""
    from torchferry.cli.model import for_one_backend
    from torchferry.cli.run import run

    model = for_one_backend(options, backend, backend_library)
    raise typer.Exit(run(model, files or (), method, threads, save and save.expanduser(), by_kind))


@app.command()
@taking(options=ModelOptions)
def verify(
    options: ModelOptions,
    files: Files = None,
    method: MethodOption = None,
    targets: Targets = None,
    cpu: Annotated[
        str | None, typer.Option(help="Emulate this processor, such as cortex-a53 or Nehalem.")
    ] = None,
    backend: backends.Several = None,
    backend_library: backends.Library = None,
) -> None:
    """Run each target's library and compare it with PyTorch."""
    from torchferry.cli.model import for_each_backend
    from torchferry.cli.verify import verify

    models = for_each_backend(options, backend, backend_library)
    verify(models, targets or (), cpu, files or (), method)


@app.command()
@taking(options=ModelOptions)
def bench(
    options: ModelOptions,
    files: Files = None,
    method: MethodOption = None,
    threads: Threads = 1,
    seconds: Annotated[float, typer.Option(min=0, max=3600, help="For each runtime.")] = 2.0,
    compare: Annotated[
        bool, typer.Option(help="Also time eager, and the other runtimes that are installed.")
    ] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print every figure as JSON.")] = False,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write one call's steps for Perfetto.")
    ] = None,
    backend: backends.Several = None,
    backend_library: backends.Library = None,
) -> None:
    """Time MODEL on this machine, and show where the time goes."""
    from torchferry.cli.bench import bench
    from torchferry.cli.model import for_each_backend

    models, path = for_each_backend(options, backend, backend_library), trace and trace.expanduser()
    bench(models, files or (), method, threads, seconds, compare, as_json, path)


@app.command()
@taking(options=ModelOptions)
def inspect(
    options: ModelOptions, backend: backends.One = None, backend_library: backends.Library = None
) -> None:
    """Show MODEL's signature, kernels and memory."""
    from torchferry.cli.model import for_one_backend
    from torchferry.cli.results import print_description

    model = for_one_backend(options, backend, backend_library)
    with terminal.progress() as step:
        library = model.compile(step)
    terminal.say(library.explain())
    print_description(library.signature)
    if model.kind:
        model.kind.inspect(library.signature)


app.command()(eager.eager)
app.command()(doctor.doctor)


@app.command()
def targets() -> None:
    """List the platforms and the back ends, and how each one is tested."""
    terminal.table(
        ("target", "group", "oldest system", "wheel tag", "tested on x86-64 Linux"),
        [(t.name, t.os, t.floor, t.wheel_tag, t.evidence) for t in TARGETS.values()],
    )
    terminal.say(f"\nhost is {host().name}. No target has been run on a physical phone.\n")
    backends.print_table()


def run_command(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status."""
    return exiting.status_of(app, arguments)

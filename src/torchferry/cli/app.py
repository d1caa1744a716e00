"""The commands' arguments. Nothing slow is imported here."""

from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer

from torchferry import terminal
from torchferry.cli import backends, doctor, exiting
from torchferry.cli.options import (
    BufferLimit,
    Context,
    Debug,
    Files,
    Inputs,
    Labels,
    MethodOption,
    Model,
    QuantizeOption,
    SampleFiles,
    Samples,
    Targets,
    Threads,
    Trust,
    Verify,
    WeightsOption,
)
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
def build(
    model: Model,
    files: SampleFiles = None,
    inputs: Inputs = None,
    name: Annotated[
        str | None, typer.Option(help="The package's name. Default: made from MODEL.")
    ] = None,
    kind: Annotated[
        str, typer.Option("--as", metavar="KIND", help="wheel, flutter, r, xcframework or source.")
    ] = "wheel",
    targets: Targets = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write.")] = Path("dist"),
    version: Annotated[str, typer.Option(help="The package's version.")] = "1.0",
    verify: Annotated[
        Verify,
        typer.Option(help="Run each library against PyTorch; auto does where that takes seconds."),
    ] = Verify.AUTO,
    weights: WeightsOption = None,
    labels: Labels = None,
    backend: backends.One = None,
    backend_library: backends.Library = None,
    quantize: QuantizeOption = None,
    samples: Samples = None,
    context: Context = None,
    max_buffer_bytes: BufferLimit = None,
    trust: Trust = False,
    debug: Debug = False,
) -> None:
    """Compile MODEL, check it and package it for each target."""
    from torchferry.cli import commands

    samples = [*(files or ()), *(samples or ())]
    options = commands.ModelOptions(
        model,
        inputs or (),
        samples or (),
        trust,
        quantize,
        context,
        max_buffer_bytes,
        labels,
        weights,
        name,
    )
    options = options.with_backend(backend, backend_library)
    commands.build(options, kind, targets or (), out.expanduser(), version, verify.value)


@app.command()
def run(
    model: Model,
    files: Files = None,
    inputs: Inputs = None,
    method: MethodOption = None,
    threads: Threads = 1,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the outputs: .npy, .npz or .json.")
    ] = None,
    labels: Labels = None,
    backend: backends.One = None,
    backend_library: backends.Library = None,
    quantize: QuantizeOption = None,
    samples: Samples = None,
    context: Context = None,
    max_buffer_bytes: BufferLimit = None,
    prompt: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Answer this, in place of standard input.")
    ] = None,
    system: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A chat's system message.")
    ] = None,
    max_tokens: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="For each answer. Default: the checkpoint's, else 256, or no limit in a chat.",
        ),
    ] = None,
    temperature: Annotated[
        float | None,
        typer.Option(min=0, help="0 takes the likeliest token. Default: the checkpoint's, else 0."),
    ] = None,
    top_k: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Draw from the N likeliest tokens.")
    ] = None,
    top_p: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="Draw from the likeliest that add up to this."),
    ] = None,
    repetition_penalty: Annotated[
        float | None, typer.Option(min=0, help="Above 1, a token is less likely to come again.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="For the draws. Default: a random one.")
    ] = None,
    stop: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="End an answer here. Repeatable.")
    ] = None,
    trust: Trust = False,
    debug: Debug = False,
) -> None:
    """Compile MODEL and run it on this machine; with a language model, chat."""
    from torchferry.cli import commands
    from torchferry.cli import run as running
    from torchferry.programs.llm import chat

    options = commands.ModelOptions(
        model, inputs or (), samples or (), trust, quantize, context, max_buffer_bytes, labels
    ).with_backend(backend, backend_library)
    talk = chat.Talk(
        prompt,
        system,
        max_tokens,
        temperature,
        top_k,
        top_p,
        repetition_penalty,
        seed,
        stop or None,
    )
    raise typer.Exit(
        running.run(options, files or (), method, threads, save and save.expanduser(), talk)
    )


@app.command()
def verify(
    model: Model,
    files: Files = None,
    inputs: Inputs = None,
    method: MethodOption = None,
    targets: Targets = None,
    cpu: Annotated[
        str | None, typer.Option(help="Emulate this processor, such as cortex-a53 or Nehalem.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The library's name, as given to build.")] = None,
    weights: WeightsOption = None,
    labels: Labels = None,
    backend: backends.Several = None,
    backend_library: backends.Library = None,
    quantize: QuantizeOption = None,
    samples: Samples = None,
    context: Context = None,
    max_buffer_bytes: BufferLimit = None,
    trust: Trust = False,
    debug: Debug = False,
) -> None:
    """Run each target's library and compare it with PyTorch."""
    from torchferry.cli import commands

    options = commands.ModelOptions(
        model,
        inputs or (),
        samples or (),
        trust,
        quantize,
        context,
        max_buffer_bytes,
        labels,
        weights,
        name,
    )
    each = options.for_each_backend(backend, backend_library)
    commands.verify(each, targets or (), cpu, files or (), method)


@app.command()
def bench(
    model: Model,
    files: Files = None,
    inputs: Inputs = None,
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
    quantize: QuantizeOption = None,
    samples: Samples = None,
    context: Context = None,
    max_buffer_bytes: BufferLimit = None,
    trust: Trust = False,
    debug: Debug = False,
) -> None:
    """Time MODEL on this machine, and show where the time goes."""
    from torchferry.cli import bench as benching
    from torchferry.cli import commands

    options = commands.ModelOptions(
        model, inputs or (), samples or (), trust, quantize, context, max_buffer_bytes
    )
    path = trace and trace.expanduser()
    each = options.for_each_backend(backend, backend_library)
    benching.bench(each, files or (), method, threads, seconds, compare, as_json, path)


@app.command()
def inspect(
    model: Model,
    inputs: Inputs = None,
    weights: WeightsOption = None,
    labels: Labels = None,
    backend: backends.One = None,
    backend_library: backends.Library = None,
    quantize: QuantizeOption = None,
    samples: Samples = None,
    context: Context = None,
    max_buffer_bytes: BufferLimit = None,
    trust: Trust = False,
    debug: Debug = False,
) -> None:
    """Show MODEL's signature, kernels and memory."""
    from torchferry.cli import commands

    commands.inspect(
        commands.ModelOptions(
            model,
            inputs or (),
            samples or (),
            trust,
            quantize,
            context,
            max_buffer_bytes,
            labels,
            weights,
        ).with_backend(backend, backend_library)
    )


app.command()(doctor.doctor)


@app.command()
def targets() -> None:
    """List the platforms and the back ends, and how each one is tested."""
    terminal.table(
        ("target", "group", "oldest system", "wheel tag", "tested on x86-64 Linux"),
        [(t.name, t.group, t.floor, t.wheel_tag, t.evidence) for t in TARGETS.values()],
    )
    terminal.say(f"\nhost is {host().name}. No target has been run on a physical phone.\n")
    backends.print_table()


def run_command(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status."""
    return exiting.status_of(app, arguments)

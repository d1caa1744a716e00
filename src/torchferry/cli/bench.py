"""The `bench` command."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchferry import terminal
from torchferry.backends import BACKENDS
from torchferry.cli.model import Model
from torchferry.cli.options import check_folder
from torchferry.errors import UsageError
from torchferry.files import atomic_path
from torchferry.formats import input_files
from torchferry.targets import host

if TYPE_CHECKING:
    from torchferry.bench.compare import Benchmark

_SHOWN_STEPS = 12


def _as_data(result: "Benchmark") -> dict[str, Any]:
    steps = [
        {
            "step": step.step,
            "kernel": step.kernel,
            "backend": step.backend,
            "reason": step.reason,
            "operators": step.operators,
            "result": step.result,
            "ms": step.seconds * 1e3,
            "flops": step.flops,
        }
        for step in result.profile.steps
    ]
    rivals = [
        {"name": rival.name, "ms": rival.seconds and rival.seconds * 1e3, "problem": rival.problem}
        for rival in result.rivals
    ]
    return {
        "method": result.method,
        "threads": result.threads,
        "isa": result.isa,
        "backend": result.backend,
        "notice": result.notice,
        "ms": result.seconds * 1e3,
        "peak_gflops": result.peak_flops / 1e9,
        "rivals": rivals,
        "steps": steps,
    }


def _print_comparison(
    results: Sequence[dict[str, Any]], names: Sequence[str], rates: Mapping[str, str]
) -> None:
    terminal.table(
        ("back end", "ms", f"times {names[0]}", "its steps", *rates.values()),
        (
            (
                name if data["backend"] == name else f"{name}, fallen back",
                f"{data['ms']:.3f}",
                f"{data['ms'] / results[0]['ms']:.2f}",
                f"{sum(s['backend'] == name for s in data['steps'])} of {len(data['steps'])}",
                *(f"{data[key]:.1f}" for key in rates),
            )
            for name, data in zip(names, results, strict=True)
        ),
    )


def _print(data: dict[str, Any], placement: Sequence[str]) -> None:
    total = sum(step["ms"] for step in data["steps"])

    def figures(steps: Sequence[dict[str, Any]]) -> list[str]:
        ms, flops = (sum(step[key] or 0 for step in steps) for key in ("ms", "flops"))
        has_peak = flops and ms and BACKENDS[steps[0]["backend"]].is_on_the_cores
        of_peak = f"{flops / ms / 1e6 / data['peak_gflops']:.0%}" if has_peak else ""
        return [f"{ms:.3f}", f"{ms / (total or 1):.1%}", of_peak]

    threads = f"{data['threads']} thread{'s' * (data['threads'] > 1)}"
    terminal.say(
        f"{data['method']}: {data['ms']:.3f} ms on {threads} ({data['isa']}, {data['backend']}). "
        f"This machine peaks at {data['peak_gflops']:.0f} GFLOP/s in float32."
    )
    for line in (*placement, ""):
        terminal.say(line)
    if data["rivals"]:
        rows = [
            (r["name"], f"{r['ms']:.3f}", f"{r['ms'] / data['ms']:.2f}")
            if r["ms"]
            else (r["name"], "", r["problem"])
            for r in data["rivals"]
        ]
        terminal.table(("beside", "ms", "times ours"), rows)
        terminal.say()
    slowest = sorted(data["steps"], key=lambda step: -step["ms"])
    kinds = defaultdict(list)
    for step in slowest:
        kinds[step["kernel"].partition(" + ")[0], step["backend"]].append(step)
    by_time = sorted(kinds.items(), key=lambda kind: -sum(step["ms"] for step in kind[1]))
    headings = "ms", "of the time", "of peak"
    sides = bool(placement)
    columns = [*["backend"] * sides, "kernel", "result", "operators"]
    terminal.table(
        ("kernel", *["back end"] * sides, "steps", *headings),
        (
            (kind, *[side] * sides, str(len(steps)), *figures(steps))
            for (kind, side), steps in by_time
        ),
    )
    terminal.say()
    terminal.table(
        ("step", *headings, *["back end"] * sides, "kernel", "result", "operators"),
        (
            (str(step["step"]), *figures([step]), *(step[key] for key in columns))
            for step in slowest[:_SHOWN_STEPS]
        ),
    )
    if len(slowest) > _SHOWN_STEPS:
        terminal.say(f"and {len(slowest) - _SHOWN_STEPS} quicker steps, which --json lists")


def _placement(backend: str, result: "Benchmark") -> list[str]:
    from torchferry.artifact import placement

    return [] if backend == "cpu" else placement.summary(result.profile.placements, backend, "ran")


def _is_trace_or_empty(path: Path) -> bool:
    start = b'{"traceEvents":'
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(start)) in (start, b"")


def bench(
    models: Sequence[Model],
    paths: Sequence[Path],
    method: str | None,
    threads: int,
    seconds: float,
    compare: bool,
    as_json: bool,
    trace: Path | None,
) -> None:
    if trace and len(models) > 1:
        raise UsageError("--trace holds one call, so it takes one --backend")
    if trace:
        check_folder("--trace", trace.parent)
        if trace.is_dir():
            raise UsageError(f"--trace {trace} is a folder")
        if trace.exists() and not _is_trace_or_empty(trace):
            raise UsageError(f"--trace {trace} would replace a file that is not a trace")
    files = [input_files.read(path) for path in paths]
    names = [model.backend for model in models]
    for name in names:
        if not BACKENDS[name].is_on(host()):
            raise UsageError(f"bench times this machine, and {name} is not on {host().name}")
    with terminal.progress() as step:
        libraries = [model.compile(step) for model in models]
        chosen = input_files.choose_method(libraries[0].signature, method, files)
        inputs: Any = tuple(input_files.arrange(files, chosen["inputs"])) if files else None
        rates: list[dict[str, Any]] = [{}] * len(models)
        if kind := models[0].kind:
            step("Timing the procedures")
            rates = [kind.time(library, threads, seconds) for library in libraries]
            # The other runtimes cannot convert a method that keeps a cache between calls.
            inputs, compare = inputs or kind.bench_inputs, False
        first = libraries[0].benchmark(
            inputs,
            method=chosen["name"],
            flat=True,
            threads=threads,
            seconds=seconds,
            compare=compare,
            beside=libraries[1:],
        )
    if trace:
        with atomic_path(trace) as partial:
            partial.write_text(json.dumps(first.profile.trace()), "ascii")
    results = [first, *first.beside]
    data = [_as_data(result) | own for result, own in zip(results, rates, strict=True)]
    if as_json:
        terminal.say(json.dumps({**data[0], "beside": data[1:]}, indent=2))
        return
    for name, result, own in zip(names, results, data, strict=True):
        if kind:
            terminal.say(kind.summary(own))
        _print(own, _placement(name, result))
        if len(models) > 1:
            terminal.say()
    if len(models) > 1:
        _print_comparison(data, names, kind.rates if kind else {})

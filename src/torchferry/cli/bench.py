"""The `bench` command."""

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from torchferry import terminal
from torchferry.cli.commands import ModelOptions, check_folder, compile_model
from torchferry.errors import UsageError
from torchferry.files import atomic_path
from torchferry.formats import input_files
from torchferry.targets import host

if TYPE_CHECKING:
    from torchferry.api.library import Library
    from torchferry.bench.compare import Benchmark
    from torchferry.programs.llm.session import LlmSession

_SHOWN_STEPS = 12
_BEYOND_THE_CORES = ("metal", "accelerate")
_RATES = {
    "prefill_tokens_per_second": "prompt tokens/s",
    "decode_tokens_per_second": "new tokens/s",
}
_PROMPT_TOKENS, _NEW_TOKENS = 128, 32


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


def _token_rates(library: "Library[LlmSession]", threads: int, seconds: float) -> dict[str, Any]:
    """Medians, over a prompt that is read anew each round and the tokens that follow it."""
    facts = library.signature["llm"]
    length = min(_PROMPT_TOKENS, facts["context"] // 2)
    count = min(_NEW_TOKENS, facts["context"] - length)
    prefill, decode = list[float](), list[float]()
    with library.session(threads) as session:
        end = time.perf_counter() + seconds
        while len(prefill) < 2 or time.perf_counter() < end:
            ids = [(len(prefill) + place) % facts["vocabulary"] for place in range(length)]
            for times, tokens in (prefill, 1), (decode, count):
                start = time.perf_counter()
                session.generate_ids(ids, tokens, stop_at_eos=False)
                times.append(time.perf_counter() - start)
    return {
        "prompt_tokens": length,
        "prefill_tokens_per_second": length / statistics.median(prefill[1:]),
        "decode_tokens_per_second": count / statistics.median(decode[1:]),
    }


def _print_comparison(results: Sequence[dict[str, Any]], names: Sequence[str]) -> None:
    rates = [key for key in _RATES if key in results[0]]
    terminal.table(
        ("back end", "ms", f"times {names[0]}", "its steps", *(_RATES[key] for key in rates)),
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
        has_peak = flops and ms and steps[0]["backend"] not in _BEYOND_THE_CORES
        of_peak = f"{flops / ms / 1e6 / data['peak_gflops']:.0%}" if has_peak else ""
        return [f"{ms:.3f}", f"{ms / (total or 1):.1%}", of_peak]

    if "prompt_tokens" in data:
        terminal.say(
            f"Reads a prompt of {data['prompt_tokens']} tokens at "
            f"{data['prefill_tokens_per_second']:.1f} a second, then generates "
            f"{data['decode_tokens_per_second']:.1f} a second."
        )
    threads = f"{data['threads']} thread{'s' * (data['threads'] > 1)}"
    terminal.say(
        f"{data['method']}: {data['ms']:.3f} ms on {threads} ({data['isa']}, {data['backend']}). "
        f"This machine peaks at {data['peak_gflops']:.0f} GFLOP/s in float32."
    )
    for line in (*placement, ""):
        terminal.say(line)
    if data["rivals"]:
        rows = (
            (
                r["name"],
                *(
                    (f"{r['ms']:.3f}", f"{r['ms'] / data['ms']:.2f}")
                    if r["ms"]
                    else ("", r["problem"])
                ),
            )
            for r in data["rivals"]
        )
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


def _check_here(names: Sequence[str]) -> None:
    from torchferry.backends import BACKENDS

    for name in names:
        if not BACKENDS[name].is_on(host()):
            raise UsageError(f"bench times this machine, and {name} is not on {host().name}")


def _is_trace_or_empty(path: Path) -> bool:
    start = b'{"traceEvents":'
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(start)) in (start, b"")


def bench(
    each: Sequence[ModelOptions],
    paths: Sequence[Path],
    method: str | None,
    threads: int,
    seconds: float,
    compare: bool,
    as_json: bool,
    trace: Path | None,
) -> None:
    if trace and len(each) > 1:
        raise UsageError("--trace holds one call, so it takes one --backend")
    if trace:
        check_folder("--trace", trace.parent)
        if trace.is_dir():
            raise UsageError(f"--trace {trace} is a folder")
        if trace.exists() and not _is_trace_or_empty(trace):
            raise UsageError(f"--trace {trace} would replace a file that is not a trace")
    files = [input_files.read(path) for path in paths]
    names = [options.backend for options in each]
    _check_here(names)
    with terminal.progress() as step:
        libraries = [compile_model(options, step) for options in each]
        chosen = input_files.choose_method(libraries[0].signature, method, files)
        inputs: Any = tuple(input_files.arrange(files, chosen["inputs"])) if files else None
        rates: list[dict[str, Any]] = [{}] * len(each)
        if each[0].is_language_model:
            step("Timing generation")
            rates = [
                _token_rates(cast("Library[LlmSession]", one), threads, seconds)
                for one in libraries
            ]
            # The other runtimes cannot convert a decoder with its cache.
            inputs, compare = inputs or ([0], 0), False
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
        _print(own, _placement(name, result))
        if len(each) > 1:
            terminal.say()
    if len(each) > 1:
        _print_comparison(data, names)

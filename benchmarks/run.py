"""Measures torchferry beside other runtimes, in float32, and prints Markdown tables.

The work folder gets results.md and results.json, and keeps the peers' converted models. To
convert one again, delete its folder there.
"""

import argparse
import contextlib
import sys
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

import chart
import costs
import measuring
import tables
import torch
import transformers
from models import CASES, MODELS
from preparing import Prepared, say
from results import Cell, Results, threads_text
from runtimes import BARE, OURS, ROOT, RUNTIMES, Failure
from workers import Job, Worker
from workloads import Workload, workloads_of

import torchferry
from torchferry.bench import timing
from torchferry.check.tolerance import Sample

PARTS = ("latency", "dynamic", "startup", "size", "build")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"model": MODELS, "runtime": RUNTIMES, "only": PARTS}
    for name, choices in defaults.items():
        parser.add_argument(f"--{name}", action="append", choices=choices, help="repeatable")
    parser.add_argument("--threads", action="append", type=int, help="default: 1 and 2")
    parser.add_argument("--seconds", type=float, default=2.5, help="for each runtime in each cell")
    parser.add_argument("--work", type=Path, default=ROOT / "build" / "bench", metavar="FOLDER")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw the latencies there")
    options = parser.parse_args()
    if options.model and not options.only:  # the build is always ResNet-50's
        options.only = [part for part in PARTS if part != "build"]
    for name, default in (defaults | {"threads": (1, 2)}).items():
        setattr(options, name, list(dict.fromkeys(getattr(options, name) or default)))
    return options


def time_model(
    prepared: Prepared, options: argparse.Namespace, peaks: Mapping[int, float], results: Results
) -> None:
    """A model's workloads take turns together, so that dynamic and static shapes compare too."""
    workloads = [
        workload
        for workload in workloads_of(prepared.model)
        if ("dynamic" if workload.is_dynamic else "latency") in options.only
    ]
    jobs = {(w, key): prepared.job(key, w) for w in workloads for key in options.runtime}
    for threads in options.threads if jobs else ():
        say(f"Timing {prepared.model} on {threads_text(threads)}")
        latencies = measuring.latencies(jobs, threads, options.seconds)
        for workload in workloads:
            row = {RUNTIMES[key].name: latencies[workload, key] for key in options.runtime}
            cell = Cell(workload.title, threads, prepared.call(workload)[1], peaks[threads], row)
            if workload.is_headline:
                results.headline.append(cell)
            if not workload.is_headline or len(workloads) > 1:
                results.further.append(cell)


def measure_model(
    model: str, options: argparse.Namespace, peaks: Mapping[int, float], results: Results
) -> None:
    prepared = Prepared(model, options.work)
    time_model(prepared, options, peaks, results)
    if model in CASES and "startup" in options.only:
        jobs = {RUNTIMES[key].name: prepared.job(key, Workload(model)) for key in options.runtime}
        say(f"Starting {model}")
        results.startups[model] = measuring.startups(jobs, results.startup_threads)
    if model in CASES and "size" in options.only and "torchferry" in options.runtime:
        is_dynamic = prepared.case.dynamic_shapes is not None
        results.sizes[model] = costs.size_of(prepared.library(is_dynamic))


def note_runtimes(options: argparse.Namespace, results: Results) -> None:
    results.versions["torch"] = metadata.version("torch")
    for runtime in (RUNTIMES[key] for key in options.runtime if RUNTIMES[key] is not OURS):
        with contextlib.suppress(Failure):  # each of its cells will say so
            results.versions[runtime.name] = runtime.distribution.version
            if "size" in options.only:
                results.peer_library_bytes[runtime.name] = runtime.library_bytes
    with contextlib.ExitStack() as stack:
        idle = Job(BARE, Path(), Sample("forward", [], {}))
        results.bare_peak_bytes = Worker(idle, 1, stack).peak_bytes


def main() -> int:
    options = parse_options()
    options.work.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)  # or its idle threads would spin while the workers are timed
    transformers.logging.disable_progress_bar()
    isa = torchferry.compile(torch.nn.ReLU(), (torch.ones(1),)).session().isa
    peaks = {threads: timing.peak_flops(isa, threads) for threads in options.threads}
    results = Results(isa, startup_threads=max(options.threads))
    note_runtimes(options, results)
    for model in options.model if options.only != ["build"] else ():
        measure_model(model, options, peaks, results)
    if "build" in options.only:
        say("Building from an empty cache")
        results.build_seconds = costs.build_seconds()
    report = tables.markdown(results)
    print(report)
    (options.work / "results.md").write_text(report)
    (options.work / "results.json").write_text(results.as_json())
    if options.chart and results.headline:
        options.chart.write_text(chart.svg(results.headline))
    return int(any(runtime == OURS.name for runtime, _, _ in results.failures))


if __name__ == "__main__":
    sys.exit(main())

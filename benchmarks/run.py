"""Latency beside ONNX Runtime, peak memory, code size and build time, as Markdown tables."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from models import CASES, Case

import torchferry
from torchferry.api.benchmarking import quietly
from torchferry.api.matching import relative_error
from torchferry.api.timing import median_seconds
from torchferry.formats import read_library
from torchferry.peers import ONNX_RUNTIME
from torchferry.targets import TARGETS, host

SECONDS, TURNS = 4.8, 12
Run = Callable[[], Sequence[Any]]


def print_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n| {' | '.join(heading)} |\n|{'---|' * len(heading)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def export_to_onnx(case: Case, path: Path) -> None:
    with quietly():
        torch.onnx.export(
            case.model, case.args, path, dynamic_shapes=case.dynamic_shapes, verbose=False
        )


def onnx_runtime(path: Path, inputs: Sequence[Any], threads: int) -> Run:
    return partial(ONNX_RUNTIME.load(path, threads), inputs)


def ours(lib: torchferry.Library, inputs: Sequence[Any], threads: int) -> Run:
    session = lib.session(threads)
    return lambda: session.run_flat("forward", inputs)


def latency_rows(name: str, case: Case, lib: torchferry.Library, folder: Path) -> list[list[str]]:
    export_to_onnx(case, folder / "model.onnx")
    inputs = [(x.flip(-1) if x.is_floating_point() else x.roll(1, -1)).numpy() for x in case.args]
    with torch.no_grad():
        expected = case.model(*map(torch.from_numpy, inputs)).to_tuple()
    rows = []
    for threads in (1, 2):
        runs = ours(lib, inputs, threads), onnx_runtime(folder / "model.onnx", inputs, threads)
        for run in runs:
            for got, wanted in zip(run(), expected, strict=True):
                relative_error(name, got, wanted.numpy())
        own, peer = (1000 * seconds for seconds in median_seconds(runs, SECONDS, TURNS))
        rows.append([name, str(threads), f"{own:.1f}", f"{peer:.1f}", f"{own / peer:.2f}"])
    return rows


def size_row(name: str, lib: torchferry.Library, folder: Path) -> list[str]:
    (method,) = lib.signature["methods"]
    sizes = {size: bounds["max"] for size, bounds in method["sizes"].items()}
    specs = []
    for spec, array in zip(method["inputs"], lib.example_inputs(), strict=True):
        path = folder / spec["name"]
        largest = np.resize(array, [sizes.get(extent, extent) for extent in spec["shape"]])
        largest.tofile(path)
        specs.append(f"{largest.dtype}:{','.join(map(str, largest.shape))}:{path}")
    script = Path(__file__).with_name("peak_memory.py")
    command = [sys.executable, script, lib.build(), lib.name, lib.weights_file or "", *specs]
    peak = int(subprocess.run(command, check=True, capture_output=True).stdout)
    weights, arena = lib.signature["weights"]["bytes"], lib.signature["arena_bytes"]
    code = read_library(lib.build("ios-arm64")).machine_code_bytes
    return [name, f"{code / 1e3:.0f}", *(f"{size / 1e6:.1f}" for size in (weights, arena, peak))]


def build_rows(folder: Path) -> Iterable[list[str]]:
    """From an empty cache: the whole command for one target, then each further wheel."""
    os.environ["TORCHFERRY_CACHE"] = str(folder / "first")
    model, start = "hf:microsoft/resnet-50", time.perf_counter()
    command = ["-m", "torchferry", "build", model, "--target", "ios-arm64", "--out", str(folder)]
    subprocess.run([sys.executable, *command], check=True, capture_output=True)
    yield ["`torchferry build`, ios-arm64", f"{time.perf_counter() - start:.1f}"]
    os.environ["TORCHFERRY_CACHE"] = str(folder / "further")
    lib, seconds = torchferry.compile(model), []
    for target in TARGETS.keys() - {host().name}:
        start = time.perf_counter()
        lib.package("wheel", target, folder)
        seconds.append(time.perf_counter() - start)
    yield ["each further target", f"{min(seconds):.1f} to {max(seconds):.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", choices=CASES, help="default: all")
    chosen = parser.parse_args().model
    torch.set_num_threads(1)
    latencies, sizes = [], []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name in chosen or CASES:
            print(f"Measuring {name}", file=sys.stderr)
            case = CASES[name]()
            lib = torchferry.compile(case.model, case.args, dynamic_shapes=case.dynamic_shapes)
            latencies += latency_rows(name, case, lib, folder)
            sizes.append(size_row(name, lib, folder))
        peer = f"{ONNX_RUNTIME.title}, ms"
        print_table(["Model", "Threads", "torchferry, ms", peer, "Ratio"], latencies)
        print_table(["Model", "ios-arm64 code, KB", "Weights, MB", "Arena, MB", "Peak, MB"], sizes)
        if not chosen:
            print_table(["ResNet-50", "Seconds"], build_rows(folder))


if __name__ == "__main__":
    main()

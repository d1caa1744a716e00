"""What checking a weights file adds to the time from load to first output.

python benchmarks/weights_check.py [MODEL...]

Each model is built twice, as it ships and with a checksum that reads nothing. Fresh processes take
turns with the two, and the file is in the page cache, where the check weighs most.
"""

import pickle
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import models
from python_package import write_package

import torchferry
from torchferry.targets import host
from torchferry.toolchain import build_library

ROUNDS = 61
LANGUAGE_MODEL = "SmolLM2-135M"
QUESTION = [{"role": "user", "content": "Name a ferry port."}]
UNCHECKED = """
#include "checksum.h"
enum tf_verdict tf_check_sums(const tf_model *model, const unsigned char *whole) {
    (void)model, (void)whole;
    return TF_INTACT;
}
"""
FIRST_OUTPUT = """
import importlib, pickle, sys, time
site, name, weights, threads, inputs = pickle.load(sys.stdin.buffer)
sys.path.insert(0, site)
package = importlib.import_module(name)
started = time.perf_counter()
model = package.load(threads, weights=weights)
if isinstance(inputs[0], dict):
    model.chat(inputs, max_tokens=1).text
else:
    model(*inputs)
print(1000 * (time.perf_counter() - started))
"""


def compiled(name: str) -> tuple[torchferry.Library[Any], list[Any]]:
    if name == LANGUAGE_MODEL:
        source = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
        return torchferry.compile_llm(source, quantize="int8", weights="file"), QUESTION
    case = models.MODELS[name]()
    library = torchferry.compile(
        case.model, case.args, dynamic_shapes=case.dynamic_shapes, weights="file"
    )
    return library, [x.numpy() for x in case.args]


def milliseconds(*request: object) -> float:
    command = [sys.executable, "-c", FIRST_OUTPUT]
    return float(subprocess.check_output(command, input=pickle.dumps(request)))


def report(name: str, folder: Path) -> None:
    library, inputs = compiled(name)
    unchecked, weights = folder / host().library_file(library.name), library.weights_file
    build_library(library.name, library.sources | {"checksum.c": UNCHECKED}, host(), unchecked)
    assert weights
    sites = [str(folder / "unchecked"), str(folder / "checked")]
    for site, path in zip(sites, (unchecked, library.build()), strict=True):
        write_package(library, path, Path(site))
    for threads in (1, 2):
        rest = library.name, weights, threads, inputs
        rounds = [[milliseconds(site, *rest) for site in sites] for _ in range(ROUNDS)]
        without, checked = map(statistics.median, zip(*rounds, strict=True))
        cost = statistics.median(after / before for before, after in rounds) - 1
        print(
            f"| {name} | {weights.stat().st_size / 1e6:.0f} | {threads} | {without:.1f} "
            f"| {checked:.1f} | {cost:.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    print("| Model | MB | Threads | Unchecked, ms | Checked, ms | Cost |\n|---|" + "--:|" * 5)
    for chosen in sys.argv[1:] or ("ResNet-50", "MiniLM", LANGUAGE_MODEL):
        with tempfile.TemporaryDirectory() as scratch:
            report(chosen, Path(scratch))

"""Compile time and memory at 2,000 and 20,000 operators: python benchmarks/scaling.py [GRAPH]"""

import itertools
import json
import os
import resource
import subprocess
import sys
import tempfile
import time

import torch
from torch import nn

import torchferry

COUNTS = (2_000, 20_000)


class Deep(nn.Module):
    """Residual blocks of five operators, each with weights of its own."""

    def __init__(self, count):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(32, 32) for _ in range(count // 5))

    def forward(self, x):
        for layer in self.layers:
            x = x + 0.01 * layer(x.softmax(1)).relu()
        return x


def chain(count):
    """Elementwise operators with constants that differ, so that no two kernels are alike."""

    def model(x):
        for step in range(count // 4):
            x = x * 0.9 + (x + step / count).tanh()
        return x

    return model


def wide(count):
    """Branches that all stay alive until the end."""

    def model(x):
        scaled = [x * (step / count) for step in range(count // 2)]
        return torch.cat([branch.softmax(1) for branch in scaled])

    return model


GRAPHS = {"deep": Deep, "chain": chain, "wide": wide}


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def processor_seconds():
    return sum(os.times()[:4])


def measure(graph, count):
    torch.manual_seed(0)
    model, x = GRAPHS[graph](count), torch.randn(4, 32)
    torchferry.compile(nn.ReLU(), (x,))  # imports, and the runtime that every library shares
    before, started = peak_megabytes(), time.perf_counter()
    stages = []

    def note(stage):
        stages.append((stage, processor_seconds()))

    torchferry.compile(model, (x,), progress=note)
    note("")
    return {
        "seconds": time.perf_counter() - started,
        "megabytes": peak_megabytes() - before,
        "stages": {stage: end - start for (stage, start), (_, end) in itertools.pairwise(stages)},
    }


def main():
    print("| Graph | Operators | Seconds | Of which tracing | Added memory, MB |")
    print("|---|---|---|---|---|")
    for graph in sys.argv[1:] or GRAPHS:
        for count in COUNTS:
            with tempfile.TemporaryDirectory() as cache:
                command = [sys.executable, __file__, graph, str(count)]
                environment = os.environ | {"TORCHFERRY_CACHE": cache}
                row = json.loads(subprocess.check_output(command, env=environment))
            figures = row["seconds"], row["stages"]["Tracing the model"], row["megabytes"]
            print("|", graph, "|", f"{count:,}", *(f"| {n:.0f}" for n in figures), "|", flush=True)


if __name__ == "__main__":
    if sys.argv[-1].isdigit():
        print(json.dumps(measure(sys.argv[1], int(sys.argv[2]))))
    else:
        main()

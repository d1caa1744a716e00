"""What it costs to watch Winograd's tiles for outliers, beside another checkout's kernels.

python benchmarks/winograd.py OTHER_CHECKOUT/src
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import skimage.data
import torch
import torch.nn.functional as F
import transformers

import torchferry

ROUNDS, SECONDS_A_ROUND = 40, 0.05


def _cases() -> dict[str, Callable[[], object]]:
    torch.manual_seed(0)
    cases: dict[str, Callable[[], object]] = {}
    for channels, side in ((64, 56), (128, 28), (256, 14)):
        layer = torch.nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        noise = torch.randn(1, channels, side, side)
        session = torchferry.compile(layer, (noise,)).session(threads=1)
        spiked = noise.clone()
        spiked[..., 1::4, 1::4] = 1e6
        for name, image in (("after ReLU", noise.relu()), ("an outlier in each tile", spiked)):
            cases[f"{channels} x {side} x {side}, {name}"] = partial(session, image)
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    pixels = torch.from_numpy(skimage.data.astronaut()).permute(2, 0, 1)[None] / 255
    photograph = (F.interpolate(pixels, 224, mode="bilinear", antialias=True) - 0.45) / 0.22
    session = torchferry.compile(model.eval(), (photograph.contiguous(),)).session(threads=1)
    return cases | {"ResNet-50, a photograph": partial(session, photograph.contiguous())}


def _serve() -> None:
    """Prints the cases' names, and then the least CPU time of each one that is asked for."""
    cases = _cases()
    print(*cases, sep="\t", flush=True)
    for name in sys.stdin:
        times: list[float] = []
        while sum(times) < SECONDS_A_ROUND:
            start = time.thread_time()
            cases[name.strip()]()
            times.append(time.thread_time() - start)
        print(min(times), flush=True)


def _ask(worker: subprocess.Popen[str], question: str = "") -> str:
    assert worker.stdin
    assert worker.stdout
    print(question, end="\n" if question else "", file=worker.stdin, flush=True)
    return worker.stdout.readline().strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", help="the folder that holds the other torchferry package")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        _serve()
        return
    command = [sys.executable, __file__, arguments.other, "--serve"]
    start = partial(subprocess.Popen, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    elsewhere = os.environ | {"PYTHONPATH": arguments.other}
    with start(command) as ours, start(command, env=elsewhere) as other:
        names, _ = _ask(ours).split("\t"), _ask(other)
        print("| Case | This checkout, ms | The other, ms | Median ratio |\n|---|--:|--:|--:|")
        for name in names:
            rounds = [(float(_ask(ours, name)), float(_ask(other, name))) for _ in range(ROUNDS)]
            own, others = (1e3 * min(times) for times in zip(*rounds, strict=True))
            ratio = statistics.median(a / b for a, b in rounds)
            print(f"| {name} | {own:.2f} | {others:.2f} | {ratio:.3f} |", flush=True)


if __name__ == "__main__":
    main()

"""A step of training beside eager PyTorch's: python benchmarks/training.py"""

import argparse
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from tables import milliseconds, table
from torch import nn

import torchferry
from torchferry.bench.timing import median_seconds

CLASSES, BATCHES, TURNS = 10, 64, 10
SGD = partial(torch.optim.SGD, lr=0.01, momentum=0.9)


def perceptron(inputs: int, width: int) -> nn.Module:
    hidden = nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(width, CLASSES))


def convolutional() -> nn.Module:
    def block(inputs: int, outputs: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))

    blocks = block(3, 16), block(16, 32), block(32, 64)
    return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(64 * 4 * 4, CLASSES))


def new_head() -> nn.Module:
    layer = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 4).requires_grad_(False).eval()
    return nn.Sequential(encoder, nn.Flatten(), nn.Dropout(0.1), nn.Linear(32 * 256, CLASSES))


@dataclass(frozen=True)
class Case:
    title: str
    model: Callable[[], nn.Module]
    optimizer: Callable[..., torch.optim.Optimizer]
    shape: tuple[int, ...]


CASES = {
    "small": Case("MLP 16-32-32-10, Adam", partial(perceptron, 16, 32), torch.optim.Adam, (16, 16)),
    "mlp": Case(
        "MLP 784-256-256-10, Adam", partial(perceptron, 784, 256), torch.optim.Adam, (64, 784)
    ),
    "cnn": Case("CNN with batch norm, 32 px, SGD", convolutional, SGD, (32, 3, 32, 32)),
    "head": Case(
        "Head on 4 frozen encoder layers, AdamW", new_head, torch.optim.AdamW, (8, 32, 256)
    ),
}


def measure(case: Case, threads: int, seconds: float) -> list[str]:
    torch.manual_seed(0)
    model, size = case.model(), case.shape[0]
    optimizer = case.optimizer(model.parameters())
    batches = [(torch.randn(case.shape), torch.randint(CLASSES, (size,))) for _ in range(BATCHES)]
    lib = torchferry.compile_training(model, F.cross_entropy, optimizer, batches[0])

    def eager_step(inputs: torch.Tensor, targets: torch.Tensor) -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(inputs), targets).backward()
        optimizer.step()

    def fed(step: Callable[..., object]) -> Callable[[], object]:
        stream = itertools.cycle(batches)
        return lambda: step(*next(stream))

    with lib.session(threads) as session:
        ours, eager = median_seconds([fed(session.step), fed(eager_step)], seconds, TURNS)
    memory = lib.signature["arena_bytes"] + lib.signature["state_bytes"]
    figures = milliseconds(ours), milliseconds(eager), f"{eager / ours:.2f}", f"{memory / 1e6:.2f}"
    return [case.title, str(size), *figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="default: all")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=3, help="for each runtime and case")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    rows = [measure(CASES[one], options.threads, options.seconds) for one in options.case or CASES]
    heading = "Step", "Batch", "torchferry, ms", "Eager, ms", "Speed-up", "Arena and state, MB"
    print(table(heading, rows))


if __name__ == "__main__":
    main()

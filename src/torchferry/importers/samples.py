"""Small models with seeded weights, which need no download: "sample:NAME"."""

import torch
from torch import nn

from torchferry.errors import UsageError
from torchferry.importers.source import Source

PREFIX = "sample:"
LANGUAGE_MODEL = "sample:phi"
"""programs/llm makes this one."""


class _Classifier(nn.Module):
    """Convolutions, then attention over their pixels: each kind of kernel gets some work."""

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            *(nn.Conv2d(3, 32, 3, stride=2, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
            *(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(64, 64, 3, padding=1, groups=64), nn.Hardswish(), nn.Conv2d(64, width, 1)),
        )
        self.encoder = nn.TransformerEncoderLayer(
            width, 4, 2 * width, dropout=0, activation="gelu", batch_first=True
        )
        self.head = nn.Linear(width, 10)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        tokens = self.stem(pixels).flatten(2).transpose(1, 2)
        scores: torch.Tensor = self.head(self.encoder(tokens).mean(1))
        return scores


def load(name: str) -> Source:
    if name == LANGUAGE_MODEL:
        raise UsageError(f"{name} is a language model; compile it with compile_llm")
    if name != f"{PREFIX}classifier":
        raise UsageError(f"there is no {name}; there are {PREFIX}classifier and {LANGUAGE_MODEL}")
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model, pixels = _Classifier().eval(), torch.randn(1, 3, 48, 48)
    return Source(model, (pixels,), name="classifier", description="A sample with random weights.")

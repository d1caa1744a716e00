"""Recurrent nets, traced at one length and run at others."""

from typing import Any

import torch
from torch import nn

from conformance.models.architecture import Architecture, Calls, Inputs
from conformance.models.text import length, token_ids
from conformance.models.vision import photograph

_WORDS = 99
_LENGTHS = (16, 1, 5, 40)


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(_WORDS, 24)
        self.lstm = nn.LSTM(24, 20, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(40, 9)

    def forward(self, ids: torch.Tensor) -> Any:
        return self.head(self.lstm(self.embed(ids))[0])


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(_WORDS, 24)
        self.gru = nn.GRU(24, 24, num_layers=2, batch_first=True)

    def forward(self, ids: torch.Tensor, hidden: torch.Tensor) -> Any:
        steps, hidden = self.gru(self.embed(ids), hidden)
        return steps @ self.embed.weight.T, hidden


class LineReader(nn.Module):
    """Convolutions turn a line of writing into columns, which a plain RNN reads both ways."""

    def __init__(self) -> None:
        super().__init__()
        self.look = nn.Sequential(
            *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(8, 12, 3, padding=1), nn.ReLU(), nn.MaxPool2d((2, 1))),
        )
        self.read = nn.RNN(48, 20, bidirectional=True)
        self.head = nn.Linear(40, 27)

    def forward(self, pixels: torch.Tensor) -> Any:
        columns = self.look(pixels).flatten(1, 2).permute(2, 0, 1)
        return self.head(self.read(columns)[0]).log_softmax(-1)


def _words(model: Any, _checkpoint: str | None) -> Calls:
    def inputs(count: int) -> Inputs:
        state = {"hidden": torch.randn(2, 2, 24)} if isinstance(model, LanguageModel) else {}
        return {"ids": token_ids(_WORDS, count), **state}

    traced = inputs(_LENGTHS[0])
    shapes = dict.fromkeys(traced) | {"ids": length("n")}
    return Calls(traced, list(map(inputs, _LENGTHS)), "1 to 40 tokens", shapes)


def _lines(_model: Any, _checkpoint: str | None) -> Calls:
    return Calls(
        {"pixels": torch.randn(1, 3, 16, 32)},
        [{"pixels": photograph((16, width))} for width in (32, 9, 100)],
        "photograph, 9 to 100 wide",
        {"pixels": {3: torch.export.Dim("width", min=8, max=100)}},
    )


ARCHITECTURES = (
    Architecture("BiLSTM tagger", "recurrent", Tagger, _words),
    Architecture("GRU language model", "recurrent", LanguageModel, _words),
    Architecture("CRNN", "recurrent", LineReader, _lines),
)

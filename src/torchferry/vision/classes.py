"""From a classifier's logits to its best classes."""

from typing import NamedTuple

import torch

from torchferry.vision.arguments import positive


class Ranking(NamedTuple):
    probabilities: torch.Tensor
    classes: torch.Tensor
    """Positions in the library's labels."""


class TopK(torch.nn.Module):
    """The `k` likeliest classes along the last axis, best first.

    Probabilities come from softmax, or with `multi_label` from each logit's sigmoid.
    """

    def __init__(self, k: int = 5, *, multi_label: bool = False) -> None:
        super().__init__()
        self.k, self.multi_label = positive("k", k), multi_label

    def forward(self, logits: torch.Tensor) -> Ranking:
        # Not topk, whose order of ties is unspecified.
        classes = logits.argsort(dim=-1, descending=True, stable=True)[..., : self.k]
        probabilities = logits.sigmoid() if self.multi_label else logits.softmax(-1)
        return Ranking(probabilities.gather(-1, classes), classes)

"""Dropout that exporting or tracing has fixed in a graph."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchferry

X = torch.ones(3, 40)


class Dropping(nn.Module):
    def forward(self, x):
        return F.dropout(x, 0.5, self.training)


def exported(**options):
    return torch.export.export(Dropping(), (X,), **options)


def traced():
    return torch.jit.trace(Dropping(), X, check_trace=False).eval()


@pytest.mark.parametrize(
    "make",
    [
        exported,
        lambda: exported().module(),
        lambda: torch.export.unflatten(exported()),
        lambda: torch.fx.symbolic_trace(Dropping()).eval(),
        traced,
        lambda: nn.Sequential(traced(), nn.ReLU()).eval(),
    ],
)
def test_it_is_refused(make):
    with pytest.raises(torchferry.UnsupportedError, match=r"(?s)training mode.*model\.eval\(\)"):
        torchferry.compile(make(), (X,))


def test_it_is_refused_when_sizes_are_narrowed():
    program = exported(dynamic_shapes=({0: torch.export.Dim("n")},))
    with pytest.raises(torchferry.UnsupportedError, match="training mode"):
        torchferry.compile(program, (X,), dynamic_shapes=({0: torch.export.Dim("n", max=9)},))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_batch_norm_is_refused_in_a_decomposed_program():
    program = torch.export.export(nn.BatchNorm1d(40), (X,)).run_decompositions()
    with pytest.raises(torchferry.UnsupportedError, match="training mode: each call would change"):
        torchferry.compile(program, (X,))

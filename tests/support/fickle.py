"""A back end that fails when it is told to, on every platform, and a model for it."""

import contextlib
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import torchferry
from torchferry.backends import BACKENDS, Backend
from torchferry.codegen.offload import Offload
from torchferry.ir.nodes import Matmul
from torchferry.kernels import DRIVERS
from torchferry.runtime.modules import CModule

NOTICE = "the CPU kernels run in place of fickle: an unlucky number"


class Tally(torch.nn.Module):
    """It has state, draws numbers before its last product, and reads its input to the end."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = torch.nn.Linear(3, 8), torch.nn.Linear(8, 3)
        self.register_buffer("total", torch.zeros(2, 3))

    def forward(self, x):
        noise = torch.rand(2, 8)
        hidden = self.first(x).softmax(1) + 0 * noise
        self.total.add_(self.second(hidden).softmax(0) + x)
        return self.total * 1, noise


def lucky() -> torch.Tensor:
    return torch.arange(6.0).view(2, 3) / 4


def unlucky() -> torch.Tensor:
    """Strided, so that it is copied into the arena."""
    return (13 - torch.arange(6.0)).view(3, 2).T


def _offload(plan, steps):
    marked = [
        replace(step, offloaded="borrowed")
        if isinstance(step.node, Matmul)
        else replace(step, declined="no product")
        for step in steps["forward"]
    ]
    taken = [str(number) for number, step in enumerate(marked) if step.offloaded]
    table = f"const int fickle_steps[] = {{{', '.join([*taken, '-1'])}}};\n"
    generated = {"fickle_steps.c": f"{table}const int fickle_step_count = {len(taken)};\n"}
    module = CModule("fickle", [Path(__file__).with_suffix(".c")], generated, needs=[DRIVERS])
    return Offload({"forward": marked}, [module])


ROW = Backend(name="fickle", offloader=_offload, readme="It fails on request.")


@contextlib.contextmanager
def tally_library():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(BACKENDS, "fickle", ROW)
        yield torchferry.compile(Tally().eval(), (lucky(),), name="tally", backend="fickle")

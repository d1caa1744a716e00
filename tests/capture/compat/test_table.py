"""The table of patches fits the installed PyTorch, and leaves nothing behind."""

import contextlib
import re
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import torchferry
from tests.support.oracle import compile_and_compare
from torchferry.capture.compat import Phase, patched, table, torch_lock
from torchferry.capture.compat.patch import Patch, takes
from torchferry.lower import DECOMPOSITIONS

pytestmark = pytest.mark.newest_torch

ARGUMENTS = {
    Phase.DECOMPOSING: [DECOMPOSITIONS],
    Phase.WATCHING_ERRORS: [[]],
    Phase.HIDING_TRACER: [1],
    Phase.PYRO_RUN: [contextlib.ExitStack()],
    Phase.PYRO_CHECK: ["einsum"],
}


def current(patches):
    found = (getattr(patch.find_owner(), patch.name) for patch in patches)
    return [one.copy() if isinstance(one, dict) else one for one in found]


def made_up(owner, **fields):
    row = Patch(
        Phase.TRACING,
        lambda: owner,
        "add",
        "subtract",
        lambda _: lambda a, b: a - b,
        takes("a", "b"),
    )
    return replace(row, **fields)


def test_every_probe_passes():
    assert [(patch.owner, patch.name) for patch in table.PATCHES if not patch.fits] == []


@pytest.mark.parametrize("phase", Phase)
def test_a_phase_changes_something_and_puts_all_back_after_a_failure(phase, monkeypatch):
    monkeypatch.setattr(torch.compiler, "_is_compiling_flag", 2)
    before = current(table.PATCHES)
    arguments = ARGUMENTS.get(phase, [])
    with pytest.raises(KeyboardInterrupt), patched(phase, *arguments), patched(phase, *arguments):
        inside = current(table.PATCHES)
        raise KeyboardInterrupt
    assert inside != before
    assert current(table.PATCHES) == before


def test_a_new_patch_is_one_row(monkeypatch):
    owner = SimpleNamespace(add=lambda a, b: a + b)
    monkeypatch.setattr(table, "PATCHES", (*table.PATCHES, made_up(owner)))
    with pytest.raises(torchferry.MismatchError):  # tracing subtracts, and eager adds
        torchferry.compile(lambda x: owner.add(x, x), (torch.ones(2),))
    assert owner.add(1, 1) == 2


@pytest.mark.parametrize(
    "owner", [SimpleNamespace(), SimpleNamespace(add=lambda a, b, c: 0)], ids=["gone", "changed"]
)
def test_a_patch_that_does_not_fit_refuses_unless_it_is_optional(owner, monkeypatch):
    rows = [patch for patch in table.PATCHES if patch.phase is Phase.TRACING]
    before, attributes = current(rows), vars(owner).copy()
    monkeypatch.setattr(table, "PATCHES", (*rows, made_up(owner)))
    message = f"cannot work with torch {re.escape(torch.__version__)}: add .* to subtract"
    with pytest.raises(torchferry.UnsupportedError, match=message):
        torchferry.compile(torch.relu, (torch.ones(2),))
    assert current(rows) == before

    monkeypatch.setattr(table, "PATCHES", (*rows, made_up(owner, is_optional=True)))
    with patched(Phase.TRACING):
        assert vars(owner) == attributes
        assert current(rows) != before


def test_a_refusal_for_pyro_names_its_version(monkeypatch):
    import pyro

    rows = [replace(patch, owner="pyro.gone:Class") for patch in table.PATCHES]
    monkeypatch.setattr(table, "PATCHES", rows)
    refused = pytest.raises(
        torchferry.UnsupportedError, match=re.escape(f"pyro {pyro.__version__}")
    )
    with refused, patched(Phase.PYRO_HANDLER):
        pass


def test_a_model_compiles_without_the_optional_patches(monkeypatch):
    needed = [patch for patch in table.PATCHES if not patch.is_optional]
    assert len(needed) < len(table.PATCHES)
    monkeypatch.setattr(table, "PATCHES", needed)
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4)).eval()
    compile_and_compare(model, lambda: (torch.randn(2, 3),))


def test_another_thread_never_sees_a_patch_while_it_has_the_lock():
    seen = []
    other = threading.Thread(target=torch_lock()(lambda: seen.append(len)))
    with patched(Phase.PYRO_TRACING):
        other.start()
        other.join(0.05)
    other.join()
    assert seen == [len]

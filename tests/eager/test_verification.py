"""The check of the native library on other targets. test_platforms.py runs it on them all."""

import dataclasses
import zipfile

import numpy as np
import pytest
import torch

from tests.support.eager import assert_same, recorded_calls
from torchferry import targets
from torchferry.cli.app import run_command
from torchferry.eager import native, verification
from torchferry.eager.verification import programs
from torchferry.emulate import BlockResult
from torchferry.errors import MismatchError

pytestmark = pytest.mark.slow


def first_call(name):
    return next(call for call in recorded_calls() if call.entry.name == name)


def test_every_entry_is_exercised():
    """A new entry needs a line in verification/programs.py."""
    called = {call.entry.name for call in recorded_calls()}
    assert [entry.name for entry in native.entries() if entry.name not in called] == []


@pytest.mark.parametrize("program", programs.LIKE_PYTORCH, ids=lambda program: program.__name__)
def test_what_is_recorded_is_right(program):
    def in_double_precision(path, name):
        import runpy

        torch.set_default_dtype(torch.float64)
        try:
            pending, arrays = [runpy.run_path(path)[name]()], []
        finally:
            torch.set_default_dtype(torch.float32)
        while pending:
            item = pending.pop()
            pending += item if isinstance(item, list) else []
            arrays += [] if isinstance(item, list) else [item.contiguous()]
        return arrays

    assert_same(in_double_precision, programs.__file__, program.__name__)


def off_by_a_thousandth(out, _):
    out.flat[7] *= 1.001


def not_a_number(out, _):
    out.flat[7] = np.nan


def left_unwritten(out, before):
    out.flat[-1] = before.flat[-1]


def next_integer(out, _):
    out.flat[7] += 1


@pytest.mark.parametrize(
    ("entry", "spoil"),
    [
        ("softmax_float32", off_by_a_thousandth),
        ("softmax_float64", not_a_number),
        ("map_digamma_float32", left_unwritten),
        ("draw_permutation", next_integer),
    ],
)
def test_a_wrong_element_is_found(entry, spoil):
    call = first_call(entry)
    view = call.views[[one.name for one in call.entry.parameters].index("out")]
    memory = bytearray(call.after)
    assert call.error(BlockResult(0, call.result, bytes(memory))) == 0
    spoil(view.of(memory), view.of(call.before))
    with pytest.raises(MismatchError, match=r"^out\["):
        call.error(BlockResult(0, call.result, bytes(memory)))


def test_a_write_past_an_array_is_found():
    call = first_call("map_digamma_float32")
    memory, out = bytearray(call.after), call.views[0]
    memory[out.offset + out.of(memory).nbytes] ^= 1
    with pytest.raises(MismatchError, match="outside its outputs"):
        call.error(BlockResult(0, call.result, bytes(memory)))


def test_a_wrong_result_is_found():
    call = first_call("set_threads")
    with pytest.raises(MismatchError, match="returns 3, not 2"):
        call.error(BlockResult(0, 3, call.after))


def test_a_library_with_a_fault_fails(tmp_path, monkeypatch):
    def with_fault(family):
        return dataclasses.replace(family, text=family.text.replace("(uintptr_t)array", "0"))

    calls, target, faulty = recorded_calls(), targets.host(), map(with_fault, native.families())
    monkeypatch.setattr(native, "families", list(faulty).copy)
    native.build(target, tmp_path / "library")
    with zipfile.ZipFile(tmp_path / "torch.whl", "w") as archive:
        archive.write(tmp_path / "library", f"torch/{native.library_file(target)}")
    with pytest.raises(MismatchError, match=r"natively\n  address_of: it returns 0, not \d+$"):
        verification.verify(tmp_path / "torch.whl", target, calls)


def test_the_command(tmp_path, capsys):
    assert run_command(["eager", "--verify", "--out", str(tmp_path)]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert f"{targets.host().name}: matches this machine's kernels natively" in printed
    assert f"of {len(native.entries())} entries" in printed

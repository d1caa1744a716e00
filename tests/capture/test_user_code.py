"""Messages point at the user's lines, by one rule for every tracer."""

import contextlib
import linecache

import pyro
import pytest
import torch

from torchferry.capture.user_code import blamed_line, is_users_place
from torchferry.importers.torchscript import interpreter


@pytest.mark.parametrize("module", [torch.nn.functional, pyro.poutine, interpreter, contextlib])
def test_the_frameworks_are_never_blamed(module):
    assert not is_users_place(module.__file__, "forward")


def test_a_package_whose_name_only_starts_like_a_framework_is():
    assert is_users_place(f"{torch.__path__[0]}vision/ops.py", "forward")


def test_typed_code_is_blamed_and_generated_code_is_not(monkeypatch):
    monkeypatch.setitem(linecache.cache, "<cell 1>", (2, None, ["x\n"], "<cell 1>"))
    assert all(is_users_place(file, "model") for file in ("<stdin>", "<string>", "<cell 1>"))
    assert not is_users_place("<string>", "__init__")
    assert not is_users_place("<lambdifygenerated>", "model")


def test_an_error_within_pytorch_is_blamed_on_its_caller():
    with pytest.raises(RuntimeError) as raised:
        torch.nn.Linear(2, 2)(torch.ones(3))
    assert blamed_line(raised.value) == (__file__, raised.tb.tb_lineno)

"""Outside capture/compat, the source neither patches PyTorch nor uses its private names."""

import ast
import re

import pytest

from tests.support import ROOT

SOURCE = ROOT / "src" / "torchferry"
_PRIVATE = re.compile(r"(^|\.)_[A-Za-z]\w*(?<!__)($|\.)")
# Operators have the names that their schemas give, and PyTorch documents the other two.
_ALLOWED = re.compile(r"(torch\.ops\.)?aten\.\w+|torch\._check|torch\._assert_async")
_OF_TORCH_OBJECTS = {"_schema", "_buffers", "_parameters", "_modules", "_c", "_version", "_base"}


def offences(code):
    uses_torch = re.search(r"^(import|from) torch\b", code, re.MULTILINE)
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (prefix + alias.name for alias in node.names):
                is_private = name.startswith("torch.") and _PRIVATE.search(name)
                if is_private or name.startswith("unittest"):
                    yield name
        elif isinstance(node, ast.Attribute):
            text = ast.unparse(node)
            if re.fullmatch(r"torch(\.\w+)+", text):
                is_private = _PRIVATE.search(node.attr) and not _ALLOWED.fullmatch(text)
                if is_private or isinstance(node.ctx, ast.Store):
                    yield text
            elif uses_torch and node.attr in _OF_TORCH_OBJECTS and text != f"self.{node.attr}":
                yield text


@pytest.mark.parametrize(
    "code",
    [
        "from unittest import mock",
        "import torch._dynamo.source",
        "from torch.utils import _pytree as pytree",
        "torch._C.Graph()",
        "torch.nn.Linear.forward = f",
        "import torch; operator._schema",
    ],
)
def test_each_kind_of_offence_is_found(code):
    assert list(offences(code))


def test_the_source_has_none():
    # Within eager's package `torch` is our own, and its script lists PyTorch's names to refuse.
    exempt = [SOURCE / name for name in ("capture/compat", "eager/torch", "eager/list_names.py")]
    files = [x for x in SOURCE.rglob("*.py") if not any(map(x.is_relative_to, exempt))]
    assert files
    assert [(x.name, text) for x in files for text in offences(x.read_text("utf-8"))] == []

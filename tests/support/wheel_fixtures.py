"""Fixtures for the tests of wheels and of the Python binding."""

import functools
import importlib
import sys

import pytest
import torch

import torchferry
from tests.support.wheels import AWKWARD_TEXT, LABELS, Toolbox, perceptron, unpack


@pytest.fixture(scope="session")
@functools.cache  # two folders of tests share it
def toolbox_library():
    """Embedded weights, a dynamic size, state and named methods."""
    dtypes = ["float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool"]
    return torchferry.compile(
        Toolbox().eval(),
        (torch.randn(5, 4), torch.randn(3)),
        name="toolbox",
        dynamic_shapes=({0: torch.export.Dim("n", min=1, max=100)}, None),
        methods={
            "twice": (torch.randn(1, 3, 2, 2),),
            "lookup": (torch.tensor([[1, 2, 3], [4, 5, 6]]),),
            "accumulate": (torch.randn(3),),
            "every_type": tuple(torch.ones(2, dtype=getattr(torch, name)) for name in dtypes),
            "extremes": (torch.tensor(2.0), torch.zeros(0, 3)),
        },
    )


@pytest.fixture(scope="session")
@functools.cache
def filed_library():
    """Weights in a file, and text that is awkward to quote."""
    return torchferry.compile(
        perceptron(),
        (torch.randn(2, 4),),
        name="filed",
        weights="file",
        labels=LABELS,
        description=AWKWARD_TEXT,
    )


@pytest.fixture(scope="session")
def toolbox_wheel(toolbox_library, tmp_path_factory):
    return toolbox_library.package("wheel", out=tmp_path_factory.mktemp("dist"))[0]


@pytest.fixture(scope="session")
def filed_wheel(filed_library, tmp_path_factory):
    return filed_library.package("wheel", out=tmp_path_factory.mktemp("dist"))[0]


def _imported(name, wheel, tmp_path_factory):
    folder = str(unpack(wheel, tmp_path_factory.mktemp("site")))
    sys.path.insert(0, folder)
    try:
        return importlib.import_module(name)
    finally:
        sys.path.remove(folder)


@pytest.fixture(scope="session")
def toolbox(toolbox_wheel, tmp_path_factory):
    return _imported("toolbox", toolbox_wheel, tmp_path_factory)


@pytest.fixture(scope="session")
def filed(filed_wheel, tmp_path_factory):
    return _imported("filed", filed_wheel, tmp_path_factory)

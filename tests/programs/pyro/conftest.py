import pytest
from torch.export import Dim

import torchferry
from tests.support.pyro import linear


@pytest.fixture(scope="session")
def linear_library():
    rows, columns = Dim("n", min=0, max=100), Dim("k", min=1, max=40)
    shapes = {0: rows, 1: columns}, None, {0: rows}
    example = tuple(linear.data(seed=0, rows=7, columns=3))
    return torchferry.compile_pyro(linear.model, example, "linear", shapes, linear.guide)


@pytest.fixture
def session(linear_library):
    with linear_library.session() as session:
        yield session

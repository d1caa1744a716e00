import pytest
import torch
from torch.export import Dim

from tests.support.ir import lowered, nodes_of, optimized
from torchferry.ir.control import While


def gradient(w, x, y):
    return x.t() @ (y - (x @ w).exp())


def centred(w, x, y):
    score = x @ w
    return x.t() @ (y - score + score.mean())


def lagged(w, x, y):
    score = (x @ w).sin()
    return x.t() @ (y * score + score.flip(0))


def graph_of(function, most_rows=5000, is_repeated=True):
    rows = {0: Dim("rows", min=0, max=most_rows)}
    args = (torch.randn(shape, dtype=torch.float64) for shape in (21, (9, 21), 9))
    sizes = None, rows, rows
    return optimized(lowered(function, *args, dynamic_shapes=sizes, is_repeated=is_repeated))


def test_both_readings_of_a_large_table_are_in_one_loop_over_blocks():
    graph = graph_of(gradient)
    (loop,), table = nodes_of(graph, While), list(graph.inputs.values())[1]
    assert [node for node in graph.nodes if table in node.reads()] == [loop]
    assert sum(table in node.reads() for node in loop.regions[2].nodes) == 2
    assert graph.symbols[-1].bounds == (1, 768)


@pytest.mark.parametrize("function", [centred, lagged])
def test_rows_that_need_other_rows_stay_whole(function):
    assert not nodes_of(graph_of(function), While)


@pytest.mark.parametrize("options", [{"most_rows": 1000}, {"is_repeated": False}])
def test_a_small_table_and_an_ordinary_method_stay_whole(options):
    assert not nodes_of(graph_of(gradient, **options), While)

from dataclasses import replace

import numpy as np
import pytest

from tests.support.ir import graph_of, kinds, tensor
from torchferry.ir.dtype import DType
from torchferry.ir.graph import Program
from torchferry.ir.index import Index
from torchferry.ir.kv_attention import CachedAttention
from torchferry.ir.value import View
from torchferry.ir.verify import verify
from torchferry.passes.halve_caches import halve_caches


@pytest.mark.parametrize("keeps_float", [False, True])
def test_kv_caches_are_halved_with_a_check_for_overflow_unless_they_keep_float(keeps_float):
    x, positions = tensor("x", 2, 1, 16), tensor("positions", 2, dtype=DType.int64)
    shapes = {"keys": (1, 1, 16, 64), "values": (1, 64, 16)}
    state = {
        name: replace(tensor(name, *it), keeps_float=keeps_float) for name, it in shapes.items()
    }
    node = CachedAttention(
        output=replace(x, name="y"),
        **dict.fromkeys(("query", "keys", "values"), View.of(x)),
        positions=View.of(positions),
        key_cache=state["keys"],
        value_cache=state["values"],
        scale=1.0,
        window=64,
        first_query=Index.of(0),
    )
    graph = replace(graph_of([x, positions], [node]), state=state)
    initial = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    program = halve_caches(Program((graph,), initial))
    (graph,) = program.methods
    verify(graph)
    expected = "float32" if keeps_float else "float16"
    stored = (*graph.state.values(), *program.initial_state.values())
    assert {one.dtype.name for one in stored} == {expected}
    assert kinds(graph) == ["CachedAttention"] + ["Check"] * (not keeps_float)

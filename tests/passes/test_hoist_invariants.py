from dataclasses import replace

from tests.support.ir import element, graph_of, mapped, tensor
from torchferry.ir.dtype import DType
from torchferry.ir.index import Index
from torchferry.ir.nodes import NewKey
from torchferry.passes.hoist_invariants import hoist_invariants

POSITION, DATA = tensor("position", 4), tensor("data", 4)
VARYING, INVARIANT = mapped("varying", POSITION), mapped("invariant", DATA)
Y = mapped("y", VARYING.output, lambda a: a * element(INVARIANT.output))


def hoisted(*nodes):
    graph = hoist_invariants(replace(graph_of([POSITION, DATA], nodes), is_repeated=True))
    return graph.nodes[: graph.invariant_count], graph.nodes[graph.invariant_count :]


def test_what_does_not_depend_on_the_first_input_comes_first():
    assert hoisted(VARYING, INVARIANT, Y) == ((INVARIANT,), (VARYING, Y))


def test_results_and_random_keys_are_made_on_every_repeat():
    key = NewKey(output=tensor("key", dtype=DType.int64), count=Index.of(1))
    assert hoisted(key, INVARIANT) == ((), (key, INVARIANT))


def test_an_ordinary_method_is_left_alone():
    graph = graph_of([POSITION, DATA], [VARYING, INVARIANT, Y])
    assert hoist_invariants(graph) is graph

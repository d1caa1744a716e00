from dataclasses import replace

from tests.support.ir import element, graph_of, mapped, tensor
from torchferry.ir.dtype import DType
from torchferry.ir.index import Index
from torchferry.ir.nodes import Check, NewKey
from torchferry.ir.scalar import TRUE, position
from torchferry.passes.dead_code import eliminate_dead_code

X = tensor("x", 4)
A, Y = mapped("a", X), mapped("y", X)
B = mapped("b", A.output)


def check(holds):
    evidence = position(0), position(0)
    return Check(
        output=tensor("none", 0), extents=X.shape, holds=holds, evidence=evidence, message=""
    )


def test_what_only_dead_nodes_read_is_dead():
    assert eliminate_dead_code(graph_of([X], [A, B, Y])).nodes == (Y,)


def test_new_state_is_a_result():
    graph = replace(graph_of([X], [A, B, Y]), updates={"kept": B.output})
    assert eliminate_dead_code(graph).nodes == (A, B, Y)


def test_a_check_stays_with_what_it_reads_unless_it_always_holds():
    positive = check(element(A.output) > 0)
    assert eliminate_dead_code(graph_of([X], [A, positive, Y])).nodes == (A, positive, Y)
    assert eliminate_dead_code(graph_of([X], [A, check(TRUE), Y])).nodes == (Y,)


def test_an_unread_key_still_advances_the_rng():
    key = NewKey(output=tensor("key", dtype=DType.int64), count=Index.of(4))
    assert eliminate_dead_code(graph_of([X], [key, Y])).nodes == (key, Y)

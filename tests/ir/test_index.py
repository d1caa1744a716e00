"""The algebra of sizes and positions, against Python's integers."""

import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from torchferry.ir.index import (
    Axis,
    Index,
    Symbol,
    as_shape,
    axes_of,
    flatten,
    maximum,
    minimum,
    unflatten,
)

N = Index.of(Symbol("n", 1, 9))
UNKNOWNS = {"n": N, "i": Index.of(Axis(0, N)), "j": Index.of(Axis(1, Index.of(6)))}
OPERATIONS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "min": (min, minimum),
    "max": (max, maximum),
    "//": (operator.floordiv, operator.floordiv),
    "%": (operator.mod, operator.mod),
}
divisors = st.sampled_from([1, 2, 3, 4, 6, 12, "n", ("+", "n", 1), ("*", "n", 6)])
trees = st.recursive(
    st.sampled_from(list(UNKNOWNS)) | st.integers(-12, 12),
    lambda inner: (
        st.tuples(st.sampled_from(["+", "-", "*", "min", "max"]), inner, inner)
        | st.tuples(st.sampled_from(["//", "%"]), inner, divisors)
    ),
    max_leaves=8,
)
POINTS = [
    {"n": n, "i": i, "j": j} for n in (1, 2, 9) for i in {0, n // 2, n - 1} for j in (0, 2, 5)
]


def build(tree, unknowns, symbolic):
    if isinstance(tree, tuple):
        name, left, right = tree
        parts = (build(part, unknowns, symbolic) for part in (left, right))
        return OPERATIONS[name][symbolic](*parts)
    value = unknowns.get(tree, tree)
    return Index.of(value) if symbolic else value


@settings(max_examples=400)
@given(trees, trees)
def test_simplifying_keeps_values_bounds_and_order(tree, other):
    index, second = build(tree, UNKNOWNS, True), build(other, UNKNOWNS, True)
    is_proved = index.is_at_most(second)
    for point in POINTS:
        expected = build(tree, point, False)
        assert index.evaluate({UNKNOWNS[name].key: n for name, n in point.items()}) == expected
        assert index.least <= expected <= index.most
        assert not is_proved or expected <= build(other, point, False)


def test_reshapes_cancel():
    shape, other = as_shape([N, 4, 6]), as_shape([2, N, 12])
    at = axes_of(shape)
    offset = flatten(at, shape)
    assert unflatten(offset, shape) == at
    assert flatten(unflatten(offset, other), other) == offset

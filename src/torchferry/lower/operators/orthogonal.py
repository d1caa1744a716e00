"""QR, eigenvalues and singular values, and functions of whole matrices."""

import numpy as np

from torchferry.ir.index import Shape, maximum, minimum
from torchferry.ir.scalar import Const, Expr, apply, load, position, where
from torchferry.ir.value import Value
from torchferry.lower.builder import Builder, element_of
from torchferry.lower.matrices import (
    WIDE,
    as_result,
    as_results,
    check_finite,
    for_each,
    identity,
    mirrored,
    side_of,
    transposed,
    upper_triangle,
)
from torchferry.lower.routines import MATRIX_EXP, ORTHOGONAL
from torchferry.lower.table import Refusal, lowers

_SWEEPS = 10


def _householder(b: Builder, x: Value) -> tuple[Value, Value]:
    check_finite(b, x)
    rows, columns = x.shape[-2:]
    steps = minimum(rows, columns)
    packed, weights = for_each(
        b,
        ORTHOGONAL.function("tf_householder"),
        [(transposed(b, x), 2)],
        [(WIDE, (columns, rows)), (WIDE, (steps,))],
        [columns, rows],
        rows * columns * steps * 2,
    )
    return transposed(b, packed), weights


def _reflected(b: Builder, packed: Value, weights: Value, x: Value, transposes: bool) -> Value:
    """Q, or its transpose, times `x`."""
    (rows, columns), steps = x.shape[-2:], weights.shape[-1]
    b.require_equal(packed.shape[-2], rows)
    for extent in packed.shape[-2:]:
        b.require_at_most(steps, extent)
    (result,) = for_each(
        b,
        ORTHOGONAL.function("tf_apply_reflections"),
        [(transposed(b, packed), 2), (weights, 1), (transposed(b, x), 2)],
        [(WIDE, (columns, rows))],
        [steps, columns, rows, transposes],
        rows * columns * steps * 4,
    )
    return transposed(b, result)


@lowers("geqrf")
def geqrf(b: Builder, x: Value) -> list[Value]:
    return as_results(b, *_householder(b, x))


@lowers("linalg_householder_product")
def householder_product(b: Builder, packed: Value, weights: Value) -> Value:
    return as_result(b, _reflected(b, packed, weights, identity(b, *packed.shape[-2:]), False))


@lowers("ormqr")
def ormqr(
    b: Builder, packed: Value, weights: Value, x: Value, is_left: bool, transposes: bool
) -> Value:
    result = _reflected(b, packed, weights, transposed(b, x, not is_left), transposes == is_left)
    return as_result(b, transposed(b, result, not is_left))


@lowers("linalg_qr")
def qr(b: Builder, x: Value, mode: str) -> list[Value]:
    *batch, rows, columns = x.shape
    kept = rows if mode == "complete" else minimum(rows, columns)
    packed, weights = _householder(b, x)
    basis = b.full([0], 0, b.dtype)
    if mode != "r":
        basis = _reflected(b, packed, weights, identity(b, rows, kept), False)
    return as_results(b, basis, upper_triangle(b, packed, (*batch, kept, columns)))


def _unread(b: Builder, result: int, is_computed: bool, vectors: str, advice: str) -> Value:
    if is_computed and result in b.used:
        raise Refusal(
            f"{vectors} are defined only up to sign, so they could not match PyTorch's; "
            f"{advice} is supported"
        )
    return b.map(b.results[result].shape, lambda _: Const(0, b.dtype))


@lowers("_linalg_eigh")
def eigh(b: Builder, x: Value, triangle: str, computes_vectors: bool) -> list[Value]:
    vectors = _unread(b, 1, computes_vectors, "eigenvectors", "linalg.eigvalsh")
    size, symmetric = side_of(b, x), mirrored(b, x, from_upper=triangle.upper() == "U")
    check_finite(b, symmetric, unless=position(size) <= 2)  # there, eager too gives NaN
    values, _ = for_each(
        b,
        ORTHOGONAL.function("tf_symmetric_eigenvalues"),
        [(symmetric, 2)],
        [(WIDE, (size,)), (WIDE, (size, size + 3))],
        [size],
        size * size * (size * 2 + 256),
    )
    return as_results(b, values, vectors)


def _is_tall(x: Value) -> bool:
    return x.shape[-2].most > x.shape[-1].most


def _singular(b: Builder, x: Value, needs_left: bool) -> list[Value]:
    """The values, and the left and right vectors as rows. There is one for each row of `x`: where
    dynamic sizes make those outnumber the columns, the last values are rounding noise."""
    rows, columns = x.shape[-2:]
    width = rows if needs_left else 0
    results = [(WIDE, (rows,)), (WIDE, (rows, width)), (WIDE, (rows, columns))]
    cost = rows * rows * columns * (6 * _SWEEPS)
    function = ORTHOGONAL.function("tf_singular_values")
    return for_each(b, function, [(x, 2)], results, [rows, columns, width], cost)


@lowers("_linalg_svd")
def svd(b: Builder, x: Value, _is_full: bool, computes_vectors: bool, _driver: None) -> list[Value]:
    left, right = (
        _unread(b, result, computes_vectors, "singular vectors", "linalg.svdvals")
        for result in (0, 2)
    )
    element = element_of(x)
    b.check(x.shape, apply("eq", element, element), "expected a matrix without NaN")
    values = _singular(b, transposed(b, x, _is_tall(x)), needs_left=False)[0]
    shape = (*x.shape[:-2], minimum(*x.shape[-2:]))
    return as_results(b, left, b.map(shape, lambda at: load(values, at)), right)


@lowers("linalg_pinv.atol_rtol_tensor")
def pseudoinverse(
    b: Builder, x: Value, absolute: Value | None, relative: Value | None, is_symmetric: bool
) -> Value:
    if x.count == 0:
        return b.full(b.shape, 0, b.dtype)
    batch, (rows, columns), is_tall = x.shape[:-2], x.shape[-2:], _is_tall(x)
    wide = mirrored(b, x, from_upper=False) if is_symmetric else transposed(b, x, is_tall)
    check_finite(b, wide)
    values, left, right = _singular(b, wide, needs_left=True)
    largest = b.reduce("max", batch, values.shape[-1:], lambda at, i: load(values, (*at, *i)))

    def reciprocal(at: Shape) -> Expr:
        floor = b.broadcast(absolute, at[:-1], batch).to(WIDE) if absolute else Const(0, WIDE)
        if relative:
            share = b.broadcast(relative, at[:-1], batch).to(WIDE)
        else:
            epsilon = float(np.finfo(b.dtype.name).eps)
            share = where(floor > 0, 0, position(maximum(rows, columns)).to(WIDE) * epsilon)
        value = load(values, at)
        return where(value <= apply("max", floor, share * load(largest, at[:-1])), 0, 1 / value)

    reciprocals = b.map(values.shape, reciprocal)

    def term(at: Shape, along: Shape) -> Expr:
        vector = (*at[:-2], *along)
        scaled = load(right, (*vector, at[-2])) * load(reciprocals, vector)
        return scaled * load(left, (*vector, at[-1]))

    shape = (*batch, wide.shape[-1], wide.shape[-2])
    inverse = b.reduce("sum", shape, [minimum(rows, columns)], term)
    return as_result(b, transposed(b, inverse, is_tall))


@lowers("linalg_matrix_exp")
def matrix_exp(b: Builder, x: Value) -> Value:
    size = side_of(b, x)
    results = [(WIDE, (size, size)), (WIDE, (2, size, size))]
    function, cost = MATRIX_EXP.function("tf_matrix_exp"), size * size * size * 40
    return as_result(b, for_each(b, function, [(x, 2)], results, [size], cost)[0])

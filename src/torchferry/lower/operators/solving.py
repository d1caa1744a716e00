"""Cholesky, LU and LDL factors, and what they give: solutions, inverses and determinants."""

from typing import Any

import torch
from torch import Tensor

from torchferry.ir.dtype import DType
from torchferry.ir.index import Index, Shape, axes_of, flatten, minimum
from torchferry.ir.scalar import Expr, apply, load, lookup, position, where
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
    on_diagonal,
    side_of,
    transposed,
    upper_triangle,
)
from torchferry.lower.operators.views import broadcast_shapes, broadcast_to
from torchferry.lower.routines import ELIMINATION
from torchferry.lower.table import LOWERINGS, Refusal, decomposes, lowers

_INFO = (DType.int32, ())


@lowers("_linalg_check_errors")
def check_info(b: Builder, info: Value, function: str, _is_matrix: bool = False) -> None:
    at = axes_of(info.shape)
    subject = "matrix \2 of the batch" if info.rank else "the matrix"
    if "cholesky" in function and "inverse" not in function:
        fault = "is not positive definite: see its leading minor of order \1"
    else:
        fault = "is singular: its pivot \1 is zero"
    code, item = load(info, at), position(flatten(at, info.shape))
    b.check(info.shape, apply("eq", code, 0), f"{function}: {subject} {fault}", code, item)


def with_effects(b: Builder, token: Value, operator: object, *arguments: Any) -> list[Value]:
    """The token only keeps effects in order, and our nodes already run in order."""
    if operator is not torch.ops.aten._linalg_check_errors.default:
        raise Refusal("")
    check_info(b, *arguments)
    return [token]


LOWERINGS["with_effects"] = with_effects


def _solve_triangular(
    b: Builder, triangle: Value, target: Value, is_upper: bool, is_unit: bool = False
) -> Value:
    size, columns = side_of(b, triangle), target.shape[-1]
    b.require_equal(size, target.shape[-2])
    return for_each(
        b,
        ELIMINATION.function("tf_substitute"),
        [(triangle, 2), (target, 2)],
        [(WIDE, (size, columns))],
        [size, columns, is_upper, is_unit],
        size * size * columns,
    )[0]


@lowers("linalg_solve_triangular")
def solve_triangular(
    b: Builder, triangle: Value, target: Value, is_upper: bool, is_left: bool, is_unit: bool
) -> Value:
    triangle, target = (transposed(b, x, not is_left) for x in (triangle, target))
    solution = _solve_triangular(b, triangle, target, is_upper == is_left, is_unit)
    return as_result(b, transposed(b, solution, not is_left))


@lowers("triangular_solve")
def triangular_solve(
    b: Builder, target: Value, triangle: Value, is_upper: bool, transposes: bool, is_unit: bool
) -> list[Value]:
    oriented = transposed(b, triangle, transposes)
    solution = _solve_triangular(b, oriented, target, is_upper != transposes, is_unit)
    return as_results(b, solution, broadcast_to(b, triangle, b.results[1].shape))


def _pivot_tolerance(x: Value) -> float:
    """Of a singular float32 matrix, eager often gets a pivot of exactly zero where float64 leaves
    a trace. This lies far from the rounding errors of both types, and so tells such a trace."""
    return 2.0**-40 if x.dtype == DType.float32 else 0.0


def _cholesky(b: Builder, x: Value, is_upper: bool) -> tuple[Value, Value]:
    size = side_of(b, x)
    inputs, results = [(transposed(b, x, is_upper), 2)], [(WIDE, (size, size)), _INFO]
    numbers, cost = (size, _pivot_tolerance(x)), size * size * size
    factor, info = for_each(b, ELIMINATION.function("tf_cholesky"), inputs, results, numbers, cost)
    return transposed(b, factor, is_upper), info


@lowers("linalg_cholesky_ex")
def cholesky_ex(b: Builder, x: Value, is_upper: bool, checks: bool) -> list[Value]:
    factor, info = _cholesky(b, x, is_upper)
    if checks:
        check_info(b, info, "linalg.cholesky_ex")
    return as_results(b, factor, info)


@lowers("cholesky")
def cholesky(b: Builder, x: Value, is_upper: bool) -> Value:
    factor, info = _cholesky(b, x, is_upper)
    check_info(b, info, "cholesky")
    return as_result(b, factor)


def _cholesky_solution(b: Builder, target: Value, factor: Value, is_upper: bool) -> Value:
    halfway = _solve_triangular(b, transposed(b, factor, is_upper), target, is_upper=False)
    return _solve_triangular(b, transposed(b, factor, not is_upper), halfway, is_upper=True)


@lowers("cholesky_solve")
def cholesky_solve(b: Builder, target: Value, factor: Value, is_upper: bool) -> Value:
    return as_result(b, _cholesky_solution(b, target, factor, is_upper))


@lowers("cholesky_inverse")
def cholesky_inverse(b: Builder, factor: Value, is_upper: bool) -> Value:
    size, at = side_of(b, factor), axes_of(factor.shape[:-1])
    holds = apply("ne", load(factor, (*at, at[-1])), 0)
    message = "the factor is singular: its diagonal element \1 is zero"
    b.check(factor.shape[:-1], holds, message, position(at[-1] + 1))
    inverse = _cholesky_solution(b, identity(b, size, size), factor, is_upper)
    return as_result(b, mirrored(b, inverse, from_upper=False))


def _lu(b: Builder, x: Value, does_pivot: bool = True) -> list[Value]:
    if not does_pivot:
        raise Refusal("PyTorch has no LU without pivoting on the CPU")
    rows, columns = x.shape[-2:]
    steps = minimum(rows, columns)
    results = [(WIDE, (rows, columns)), (DType.int32, (steps,)), _INFO]
    numbers, cost = (rows, columns, _pivot_tolerance(x)), rows * columns * steps
    return for_each(b, ELIMINATION.function("tf_lu_factor"), [(x, 2)], results, numbers, cost)


@lowers("linalg_lu_factor_ex")
def lu_factor_ex(b: Builder, x: Value, does_pivot: bool, checks: bool) -> list[Value]:
    factors, pivots, info = _lu(b, x, does_pivot)
    if checks:
        check_info(b, info, "linalg.lu_factor_ex")
    return as_results(b, factors, pivots, info)


def _row_order(b: Builder, pivots: Value, rows: Index) -> list[Value]:
    """Where each row came from, and where each went."""
    pivot = element_of(pivots).to(DType.int64)
    holds = (pivot >= 1) & (pivot <= position(rows))
    b.check(pivots.shape, holds, "expected a pivot from 1 to \2, got \1", pivot, position(rows))
    inputs, results = [(b.converted(pivots, DType.int32), 1)], [(DType.int64, (rows,))] * 2
    return for_each(
        b, ELIMINATION.function("tf_row_order"), inputs, results, [pivots.shape[-1], rows], rows
    )


def _permute_rows(b: Builder, x: Value, order: Value) -> Value:
    shape = (*broadcast_shapes(x.shape[:-2], order.shape[:-1]), *x.shape[-2:])
    b.require_equal(order.shape[-1], shape[-2])

    def element(at: Shape) -> Expr:
        row = lookup(b.broadcast(order, at[:-1], shape[:-1]), shape[-2])
        return b.broadcast(x, (*at[:-2], row, at[-1]), shape)

    return b.map(shape, element)


def _lu_solution(
    b: Builder, factors: Value, pivots: Value, target: Value, transposes: bool
) -> Value:
    size = side_of(b, factors)
    b.require_equal(pivots.shape[-1], size)
    sources, places = _row_order(b, pivots, size)
    factors = transposed(b, factors, transposes)
    target = target if transposes else _permute_rows(b, target, sources)
    halfway = _solve_triangular(b, factors, target, is_upper=False, is_unit=not transposes)
    solution = _solve_triangular(b, factors, halfway, is_upper=True, is_unit=transposes)
    return _permute_rows(b, solution, places) if transposes else solution


@lowers("linalg_lu_solve")
def lu_solve(
    b: Builder, factors: Value, pivots: Value, target: Value, is_left: bool, is_adjoint: bool
) -> Value:
    target = transposed(b, target, not is_left)
    solution = _lu_solution(b, factors, pivots, target, is_adjoint == is_left)
    return as_result(b, transposed(b, solution, not is_left))


@lowers("lu_unpack")
def lu_unpack(
    b: Builder, factors: Value, pivots: Value, unpacks_data: bool, unpacks_pivots: bool
) -> list[Value]:
    def in_lower(at: Shape) -> Expr:
        is_below = position(at[-2]) > position(at[-1])
        return where(is_below, load(factors, at), on_diagonal(at).to(factors.dtype))

    permutation = lower = upper = b.full([0], 0, b.dtype)
    *batch, rows, columns = factors.shape
    steps = minimum(rows, columns)
    if unpacks_pivots:
        b.require_equal(pivots.shape[-1], steps)
        permutation = _permute_rows(b, identity(b, rows, rows), _row_order(b, pivots, rows)[1])
    if unpacks_data:
        lower = b.map((*batch, rows, steps), in_lower)
        upper = upper_triangle(b, factors, (*batch, steps, columns))
    return as_results(b, permutation, lower, upper)


@lowers("linalg_lu")
def lu(b: Builder, x: Value, does_pivot: bool) -> list[Value]:
    factors, pivots, _ = _lu(b, x, does_pivot)
    return lu_unpack(b, factors, pivots, unpacks_data=True, unpacks_pivots=True)


@lowers("linalg_inv_ex")
def inverse_ex(b: Builder, x: Value, checks: bool) -> list[Value]:
    size = side_of(b, x)
    factors, pivots, info = _lu(b, x)
    if checks:
        check_info(b, info, "linalg.inv_ex")
    return as_results(b, _lu_solution(b, factors, pivots, identity(b, size, size), False), info)


# The next three also return factors, which traced gradients read. Eager factors the transpose of a
# contiguous matrix, and only a decomposition can see whether the matrix is one.


def _factors_of_either(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The diagonal of U, with the sign of each swap; then the factors and pivots."""
    factors, pivots, _ = torch.linalg.lu_factor_ex(x.mT if x.is_contiguous() else x)
    diagonal = factors.diagonal(dim1=-2, dim2=-1)
    stays = pivots == torch.arange(1, x.shape[-1] + 1, dtype=pivots.dtype)
    return torch.where(stays, diagonal, -diagonal), factors, pivots


@decomposes("_linalg_det")
def determinant(x: Tensor) -> tuple[Tensor, ...]:
    diagonal, factors, pivots = _factors_of_either(x)
    return diagonal.prod(-1), factors, pivots


@decomposes("_linalg_slogdet")
def log_determinant(x: Tensor) -> tuple[Tensor, ...]:
    diagonal, factors, pivots = _factors_of_either(x)
    return diagonal.sgn().prod(-1), diagonal.abs().log().sum(-1), factors, pivots


@decomposes("_linalg_solve_ex")
def solve_ex(
    x: Tensor, target: Tensor, *, left: bool = True, check_errors: bool = False
) -> tuple[Tensor, ...]:
    factors, pivots, info = torch.linalg.lu_factor_ex(x, check_errors=check_errors)
    is_vector = target.dim() == 1 or (target.dim() == x.dim() - 1 and target.shape == x.shape[:-1])
    columns = target.unsqueeze(-1) if is_vector else target
    solution = torch.linalg.lu_solve(factors, pivots, columns, left=left)
    return solution.squeeze(-1) if is_vector else solution, factors, pivots, info


@lowers("linalg_ldl_factor_ex")
def ldl_factor_ex(b: Builder, x: Value, _is_hermitian: bool, checks: bool) -> list[Value]:
    size = side_of(b, x)
    check_finite(b, mirrored(b, x, from_upper=False))
    results = [(WIDE, (size, size)), (DType.int32, (size,)), _INFO]
    values = for_each(
        b, ELIMINATION.function("tf_ldl_factor"), [(x, 2)], results, [size], size * size * size
    )
    if checks:
        check_info(b, values[-1], "linalg.ldl_factor_ex")
    return as_results(b, *values)


@lowers("linalg_ldl_solve")
def ldl_solve(
    b: Builder, factors: Value, pivots: Value, target: Value, _is_hermitian: bool
) -> Value:
    size, columns = side_of(b, factors), target.shape[-1]
    b.require_equal(size, target.shape[-2])
    b.require_equal(size, pivots.shape[-1])
    solution, info = for_each(
        b,
        ELIMINATION.function("tf_ldl_solve"),
        [(factors, 2), (b.converted(pivots, DType.int64), 1), (target, 2)],
        [(WIDE, (size, columns)), _INFO],
        [size, columns],
        size * size * columns,
    )
    code = element_of(info)
    b.check(info.shape, apply("eq", code, 0), "pivot \1 is not one that ldl_factor gives", code)
    return as_result(b, solution)

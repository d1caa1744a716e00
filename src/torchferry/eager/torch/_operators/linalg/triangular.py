"""Triangular systems."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._core import Tensor, cast, operator, record_jointly, return_type, wrap
from ..._kernels import elimination
from .checks import check_system
from .parts import times_adjoint

_TriangularSolve = return_type("triangular_solve", "solution", "cloned_coefficient")


def divided_left(A: Tensor, B: Tensor, upper: bool, unit: bool = False) -> Tensor:
    """inv(A) @ B, for one triangle of A."""
    X = wrap(elimination.substitute(A._array, B._array, upper, unit))
    record_jointly(X, "LinalgSolveTriangular", (A, B), _backward, A, X, upper, unit)
    return X


def divided_right(B: Tensor, A: Tensor, upper: bool, unit: bool = False) -> Tensor:
    """B @ inv(A), for one triangle of A."""
    return divided_left(A.mT, B.mT, not upper, unit).mT


def _backward(
    grad: Tensor, needs: Sequence[bool], A: Tensor, X: Tensor, upper: bool, unit: bool
) -> tuple[Tensor | None, Tensor]:
    grad_B = divided_left(A.mH, grad, not upper, unit)
    if not needs[0]:
        return None, grad_B
    grad_A = -times_adjoint(grad_B, X, A._array.ndim)
    return grad_A.triu(int(unit)) if upper else grad_A.tril(-int(unit)), grad_B


@operator("linalg.solve_triangular", structural=True)
def solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if B._dtype is not input._dtype and input._dtype._category >= B._dtype._category:
        B = cast(B, input._dtype)
    check_system("linalg.solve_triangular", input, B, left)
    if left:
        return divided_left(input, B, bool(upper), bool(unitriangular))
    return divided_right(B, input, bool(upper), bool(unitriangular)).contiguous()


@operator("triangular_solve", structural=True)
def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> Any:
    check_system("triangular_solve", A, input)
    is_upper = bool(upper) != bool(transpose)
    X = divided_left(A.mT if transpose else A, input, is_upper, bool(unitriangular))
    return _TriangularSolve(X, A.expand(*X.shape[:-1], -1).clone())

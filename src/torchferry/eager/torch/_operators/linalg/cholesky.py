"""Cholesky's factor, and what is computed from it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core import Array, Tensor, operator, record, record_jointly, return_type, wrap
from ..._kernels import elimination
from .checks import check_infos, check_square, check_system
from .parts import times_adjoint
from .solving import ZERO_DIAGONAL
from .triangular import divided_left, divided_right

_CholeskyEx = return_type("linalg_cholesky_ex", "L", "info")
_NOT_DEFINITE = (
    "The factorization could not be completed because the input is not positive-definite "
    "(the leading minor of order {0} is not positive-definite)."
)


def _factor(name: str, A: Tensor, upper: bool, check_errors: bool) -> tuple[Tensor, Array]:
    check_square(name, A)
    lower, infos = elimination.cholesky(elimination.adjoint(A._array) if upper else A._array)
    if check_errors:
        check_infos(name, infos, _NOT_DEFINITE)
    factor = wrap(elimination.adjoint(lower).copy() if upper else lower)
    return record(factor, "LinalgCholeskyEx", (A, _factor_backward, factor, upper)), infos


def _factor_backward(grad: Tensor, factor: Tensor, upper: bool) -> Tensor:
    L, U = (factor.mH, factor) if upper else (factor, factor.mH)
    inner = U @ (grad.mH if upper else grad)
    inner = (inner.tril() + inner.tril(-1).mH) * 0.5
    return divided_right(divided_left(U, inner, upper=True), L, upper=False)


@operator("linalg.cholesky", structural=True)
def cholesky(input: Tensor, *, upper: bool = False) -> Tensor:
    return _factor("linalg.cholesky", input, upper, True)[0]


@operator("cholesky", structural=True)
def _old_cholesky(input: Tensor, upper: bool = False) -> Tensor:
    return _factor("cholesky", input, upper, True)[0]


@operator("linalg.cholesky_ex", structural=True)
def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False) -> Any:
    factor, infos = _factor("linalg.cholesky_ex", input, upper, check_errors)
    return _CholeskyEx(factor, wrap(infos))


def _solved(factor: Array, targets: Array, upper: bool) -> Array:
    other = elimination.adjoint(factor)
    halfway = elimination.substitute(other if upper else factor, targets, False)
    return elimination.substitute(factor if upper else other, halfway, True)


def _through_product(grad: Tensor, factor: Tensor, upper: bool) -> Tensor:
    """The factor's gradient from that of the matrix which it factors."""
    grad = grad + grad.mH
    return factor @ grad if upper else grad @ factor


@operator("cholesky_solve", structural=True)
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    check_system("cholesky_solve", input2, input)
    X = wrap(_solved(input2._array, input._array, upper))
    record_jointly(X, "CholeskySolve", (input, input2), _solve_backward, input2, X, upper)
    return X


def _solve_backward(
    grad: Tensor, needs: Sequence[bool], factor: Tensor, X: Tensor, upper: bool
) -> tuple[Tensor, Tensor | None]:
    grad_B = cholesky_solve(grad, factor, upper)
    if not needs[1]:
        return grad_B, None
    return grad_B, _through_product(-times_adjoint(grad_B, X, factor.dim()), factor, upper)


@operator("cholesky_inverse", structural=True)
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    check_square("cholesky_inverse", input)
    factor = input._array
    is_zero = factor.diagonal(0, -2, -1) == 0
    if is_zero.any():
        infos = np.asarray((is_zero.argmax(-1) + 1) * is_zero.any(-1))
        check_infos("cholesky_inverse", infos, ZERO_DIAGONAL)
    inverse = _solved(factor, np.eye(factor.shape[-1], dtype=factor.dtype), upper)
    X = wrap(inverse / 2 + elimination.adjoint(inverse) / 2)
    return record(X, "CholeskyInverse", (input, _inverse_backward, input, X, upper))


def _inverse_backward(grad: Tensor, factor: Tensor, X: Tensor, upper: bool) -> Tensor:
    return _through_product(-(X @ grad @ X), factor, upper)

"""General systems, and inverses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core import Array, Tensor, operator, record, record_jointly, return_type, wrap, wrap_dim
from ..._kernels import elimination
from ..._kernels.elimination import LU
from .checks import check_infos, check_square, check_system, has_vectors
from .parts import times_adjoint

_SolveEx = return_type("linalg_solve_ex", "result", "info")
_InvEx = return_type("linalg_inv_ex", "inverse", "info")
_SINGULAR = "The solver failed because the input matrix is singular."
ZERO_DIAGONAL = (
    "The diagonal element {0} is zero, the inversion could not be completed because the input "
    "matrix is singular."
)


def _solution(A: Tensor, factored: LU, B: Tensor, is_adjoint: bool) -> Tensor:
    X = wrap(factored.solve(B._array, is_adjoint))
    record_jointly(X, "LinalgSolveEx", (A, B), _solve_backward, A, factored, X, is_adjoint)
    return X


def _solve_backward(
    grad: Tensor, needs: Sequence[bool], A: Tensor, factored: LU, X: Tensor, is_adjoint: bool
) -> tuple[Tensor | None, Tensor]:
    grad_B = _solution(A, factored, grad, not is_adjoint)
    if not needs[0]:
        return None, grad_B
    left, right = (X, grad_B) if is_adjoint else (grad_B, X)
    return -times_adjoint(left, right, A._array.ndim), grad_B


def _solve(A: Tensor, B: Tensor, left: bool) -> tuple[Tensor, Array]:
    is_vector = has_vectors(A, B)
    if is_vector:
        B = B.unsqueeze(-1)
    check_system("linalg.solve", A, B, left)
    if is_vector and not left:
        raise RuntimeError(
            "linalg.solve: Vector broadcasting of the left hand side is not supported for "
            "left=False. In this case linalg.solve is equivalent to B / A.squeeze(-1)"
        )
    factored = elimination.lu(A._array)
    if not left:
        return _solution(A, factored, B.mH, True).mH.contiguous(), factored.infos
    X = _solution(A, factored, B, False)
    return X.squeeze(-1) if is_vector else X, factored.infos


@operator("linalg.solve", structural=True)
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    X, infos = _solve(A, B, left)
    check_infos("torch.linalg.solve", infos, _SINGULAR)
    return X


@operator("linalg.solve_ex", structural=True)
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> Any:
    X, infos = _solve(A, B, left)
    if check_errors:
        check_infos("torch.linalg.solve_ex", infos, _SINGULAR)
    return _SolveEx(X, wrap(infos))


def inverted(A: Tensor, factored: LU) -> Tensor:
    X = wrap(factored.solve(np.eye(A._array.shape[-1], dtype=A._array.dtype)))
    return record(X, "LinalgInvEx", (A, lambda grad, X: -(X.mH @ grad @ X.mH), X))


@operator("linalg.inv", structural=True)
def inv(A: Tensor) -> Tensor:
    check_square("linalg.inv", A)
    factored = elimination.lu(A._array)
    check_infos("linalg.inv", factored.infos, ZERO_DIAGONAL)
    return inverted(A, factored)


@operator("inverse", structural=True)
def inverse(input: Tensor) -> Tensor:
    return inv(input)


@operator("linalg.inv_ex", structural=True)
def inv_ex(A: Tensor, *, check_errors: bool = False) -> Any:
    check_square("linalg.inv", A)
    factored = elimination.lu(A._array)
    if check_errors:
        check_infos("linalg.inv_ex", factored.infos, ZERO_DIAGONAL)
    return _InvEx(inverted(A, factored), wrap(factored.infos))


@operator("linalg.tensorinv", structural=True)
def tensorinv(input: Tensor, ind: int = 2) -> Tensor:
    if ind <= 0:
        raise RuntimeError(f"Expected a strictly positive integer for 'ind', but got {ind}")
    first, second = input._array.shape[:ind], input._array.shape[ind:]
    size = math.prod(first)
    if ind > len(first) or size != math.prod(second):
        raise RuntimeError(
            "Expected self to satisfy the requirement prod(self.shape[ind:]) == "
            f"prod(self.shape[:ind]), but got {math.prod(second)} != {size}"
        )
    return inv(input.reshape(size, size)).reshape(second + first)


@operator("linalg.tensorsolve", structural=True)
def tensorsolve(input: Tensor, other: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    if dims:
        moved = [wrap_dim(dim, input.dim()) for dim in dims]
        input = input.movedim(moved, list(range(-len(moved), 0)))
    first, second = input._array.shape[: other.dim()], input._array.shape[other.dim() :]
    size = math.prod(second)
    if size != math.prod(first):
        raise RuntimeError(
            "Expected self to satisfy the requirement prod(self.shape[other.ndim:]) == "
            f"prod(self.shape[:other.ndim]), but got {size} != {math.prod(first)}"
        )
    return solve(input.reshape(size, size), other.flatten()).reshape(second)

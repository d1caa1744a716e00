"""QR factors, and products of Householder's reflections."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core import Tensor, cast, operator, record_jointly, return_type, wrap
from ..joining import cat
from .checks import check_matrices, check_rank, check_same_type
from .parts import diagonal_of, identity, no_derivative, widened, with_diagonal
from .triangular import divided_left, divided_right

_LinalgQr = return_type("linalg_qr", "Q", "R")
_Qr = return_type("qr", "Q", "R")
_Geqrf = return_type("geqrf", "a", "tau")


@operator("linalg.qr", structural=True)
def qr(A: Tensor, mode: str = "reduced") -> Any:
    check_matrices("linalg.qr", A)
    if mode == "r":
        Q, R = A.new_empty(0), wrap(np.linalg.qr(A._array, "r"))
    elif mode in ("reduced", "complete"):
        Q, R = map(wrap, np.linalg.qr(A._array, "reduced" if mode == "reduced" else "complete"))
    else:
        raise RuntimeError(
            f"qr received unrecognized mode '{mode}' but expected one of 'reduced' (default), "
            "'r', or 'complete'"
        )
    R = R.contiguous()
    return record_jointly(_LinalgQr(Q, R), "LinalgQr", (A,), _qr_backward, Q, R, mode)


def _qr_backward(
    grads: Sequence[Tensor | None], needs: Sequence[bool], Q: Tensor, R: Tensor, mode: str
) -> tuple[Tensor]:
    steps, columns = R.shape[-2:]
    if mode == "r":
        raise RuntimeError(
            "The derivative of linalg.qr depends on Q, which is not computed when mode='r'. "
            "Please use linalg.qr(A, mode='reduced') if you are going to differentiate through it."
        )
    if steps > columns:
        raise RuntimeError(
            "The QR decomposition is not differentiable when mode='complete' and nrows > ncols."
        )
    grad_Q = Q.new_zeros(Q.shape) if grads[0] is None else grads[0]
    grad_R = R.new_zeros(R.shape) if grads[1] is None else grads[1]
    if columns == steps:
        return (_tall_qr_backward(grad_Q, grad_R, Q, R),)
    # Beside its leading square, R is Q.mH @ A.
    beside = grad_R[..., steps:]
    grad_Q = grad_Q + Q @ (R[..., steps:] @ beside.mH)
    square = _tall_qr_backward(grad_Q, grad_R[..., :steps], Q, R[..., :steps])
    return (cat([square, Q @ beside], -1),)


def _tall_qr_backward(grad_Q: Tensor, grad_R: Tensor, Q: Tensor, R: Tensor) -> Tensor:
    inner = (grad_R @ R.mH - Q.mH @ grad_Q).triu()
    inner = with_diagonal(inner + inner.mH, diagonal_of(inner).real)
    return divided_right(grad_Q + Q @ inner, R.mH, upper=False)


@operator("qr", structural=True)
def _old_qr(input: Tensor, some: bool = True) -> Any:
    return _Qr(*qr(input, "reduced" if some else "complete"))


@operator("geqrf", structural=True)
def geqrf(input: Tensor) -> Any:
    check_matrices("torch.geqrf", input)
    transposed, tau = np.linalg.qr(input._array, "raw")
    results = _Geqrf(wrap(transposed.mT.copy()), wrap(tau))
    return record_jointly(results, "Geqrf", (input,), no_derivative, "geqrf")


def _check_reflections(name: str, input: Tensor, tau: Tensor) -> None:
    check_matrices(name, input)
    check_same_type(name, input, tau)
    if tau.dim() != input.dim() - 1 or tau.shape[:-1] != input.shape[:-2]:
        raise RuntimeError(
            f"{name}: Expected tau to have one dimension less than input and the same batch "
            f"dimensions, but got {list(tau.shape)} and {list(input.shape)}"
        )
    if tau.shape[-1] > min(input.shape[-2:]):
        raise RuntimeError(
            f"{name}: input.shape[-2] and input.shape[-1] must be greater than or equal to "
            "tau.shape[-1]"
        )


def _reflected(packed: Tensor, tau: Tensor, matrices: Tensor, is_adjoint: bool) -> Tensor:
    """Q @ matrices, or Q.mH @ matrices. All the reflections act at once, as Q = I - V @ T @ V.mH,
    where T = inv(I + triu(tau * V.mH @ V, 1)) * tau."""
    rows, count = packed.shape[-2], tau.shape[-1]
    V = widened(packed[..., :count]).tril(-1) + identity(packed, rows, count)
    weights = widened(tau.conj() if is_adjoint else tau).unsqueeze(-1)
    wide = widened(matrices)
    amounts = divided_left(weights * (V.mH @ V), weights * (V.mH @ wide), not is_adjoint, unit=True)
    return cast(wide - V @ amounts, packed._dtype).contiguous()


@operator("linalg.householder_product", structural=True)
def householder_product(input: Tensor, tau: Tensor) -> Tensor:
    name = "torch.linalg.householder_product"
    _check_reflections(name, input, tau)
    rows, columns = input.shape[-2:]
    if rows < columns:
        raise RuntimeError(
            f"{name}: input.shape[-2] must be greater than or equal to input.shape[-1]"
        )
    return _reflected(input, tau, identity(input, rows, columns), False)


@operator("orgqr", structural=True)
def orgqr(input: Tensor, input2: Tensor) -> Tensor:
    return householder_product(input, input2)


@operator("ormqr", structural=True)
def ormqr(
    input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    name = "torch.ormqr"
    check_rank(name, input, "input")
    check_rank(name, input3, "other")
    _check_reflections(name, input, input2)
    check_same_type(name, input, input3)
    side = -2 if left else -1
    if input3.shape[side] != input.shape[-2] or input3.shape[:-2] != input.shape[:-2]:
        raise RuntimeError(
            f"{name}: other.shape[{side}] must be equal to input.shape[-2], and the batch "
            f"dimensions the same, but got {list(input3.shape)} and {list(input.shape)}"
        )
    if left:
        return _reflected(input, input2, input3, transpose)
    return _reflected(input, input2, input3.mH, not transpose).mH.contiguous()

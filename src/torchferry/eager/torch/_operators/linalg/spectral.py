"""Eigenvalues and singular values, from NumPy's LAPACK."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._core import Array, Tensor, is_tracking, operator, record_jointly, return_type, wrap
from .checks import LinAlgError, check_infos, check_matrices, check_square
from .parts import diagonal_of, with_diagonal
from .solving import solve

_Eigh = return_type("linalg_eigh", "eigenvalues", "eigenvectors")
_Eig = return_type("linalg_eig", "eigenvalues", "eigenvectors")
_LinalgSvd = return_type("linalg_svd", "U", "S", "Vh")
_Svd = return_type("svd", "U", "S", "V")
_NO_CONVERGENCE = "The algorithm failed to converge because the input matrix "
_PHASE_TOLERANCE = 1e-2

Grads = Sequence[Tensor | None]


def _lapack(name: str, function: Callable[..., Any], matrices: Array, *options: Any) -> list[Array]:
    """A matrix that is not finite, on which LAPACK may never return, has NaN for its results."""
    is_finite = np.isfinite(matrices)
    failed = None if is_finite.all() else np.asarray(~is_finite.all((-2, -1)))
    if failed is not None:
        matrices = np.where(failed[..., None, None], 0, matrices)
    try:
        found = function(matrices, *options)
    except np.linalg.LinAlgError:
        raise LinAlgError(f"{name}: {_NO_CONVERGENCE}is ill-conditioned.") from None
    results = [*found] if isinstance(found, tuple) else [found]
    if failed is not None:
        for result in results:
            result[failed] = np.nan
    return results


def _gaps(values: Tensor) -> Tensor:
    """values[j] - values[i], with ones on the diagonal."""
    return with_diagonal(values.unsqueeze(-2) - values.unsqueeze(-1), values.new_ones(1))


def _check_phase(name: str, turns: Array, balance: Array | int = 0) -> None:
    if not np.allclose(turns, balance, _PHASE_TOLERANCE, _PHASE_TOLERANCE):
        raise RuntimeError(
            f"{name}_backward: The vectors in the complex case are specified up to multiplication "
            "by e^{i phi}. The specified loss function depends on this quantity, so it is "
            "ill-defined."
        )


def _lower_triangles(input: Tensor, UPLO: str) -> Array:
    check_square("linalg.eigh", input)
    if UPLO not in ("L", "U", "l", "u"):
        raise RuntimeError(f"Expected UPLO argument to be 'L' or 'U', but got {UPLO}")
    matrices = input._array if UPLO in "Ll" else input._array.mT.conj()
    if not np.isfinite(matrices).all():
        matrices = np.tril(matrices)
        if matrices.shape[-1] > 2:  # PyTorch's LAPACK solves smaller ones without iterating
            reason = "is ill-conditioned or has too many repeated eigenvalues (error code: 1)."
            infos = np.asarray(np.isnan(matrices).any((-2, -1)))
            check_infos("linalg.eigh", infos, _NO_CONVERGENCE + reason)
    return matrices


@operator("linalg.eigh", structural=True)
def eigh(input: Tensor, UPLO: str = "L") -> Any:
    L, V = map(wrap, _lapack("linalg.eigh", np.linalg.eigh, _lower_triangles(input, UPLO)))
    return record_jointly(_Eigh(L, V), "LinalgEigh", (input,), _eigh_backward, L, V)


def _eigh_backward(grads: Grads, needs: Sequence[bool], L: Tensor, V: Tensor) -> Grads:
    grad_L, grad_V = grads
    if grad_V is None:
        return (None if grad_L is None else V * grad_L.unsqueeze(-2) @ V.mH,)
    inner = V.mH @ grad_V
    if V._dtype.is_complex:
        _check_phase("linalg_eigh", diagonal_of(inner)._array.imag)
    return (V @ with_diagonal((inner - inner.mH) / (2 * _gaps(L)), grad_L) @ V.mH,)


@operator("linalg.eigvalsh", structural=True)
def eigvalsh(input: Tensor, UPLO: str = "L") -> Tensor:
    if is_tracking(input):
        return eigh(input, UPLO)[0]
    return wrap(_lapack("linalg.eigh", np.linalg.eigvalsh, _lower_triangles(input, UPLO))[0])


def _general(name: str, function: Callable[..., Any], input: Tensor) -> list[Tensor]:
    check_square(name, input)
    if not np.isfinite(input._array).all():
        raise RuntimeError(f"torch.{name}: input tensor should not contain infs or NaNs.")
    kind = input._dtype.to_complex()._numpy
    return [wrap(each.astype(kind, "C")) for each in _lapack(name, function, input._array)]


@operator("linalg.eig", structural=True)
def eig(input: Tensor) -> Any:
    L, V = _general("linalg.eig", np.linalg.eig, input)
    return record_jointly(_Eig(L, V), "LinalgEig", (input,), _eig_backward, L, V)


def _eig_backward(grads: Grads, needs: Sequence[bool], L: Tensor, V: Tensor) -> Grads:
    grad_L, grad_V = grads
    if grad_V is None:
        return (None if grad_L is None else solve(V.mH, grad_L.unsqueeze(-1) * V.mH),)
    inner = V.mH @ grad_V
    _check_phase("linalg_eig", diagonal_of(inner)._array.imag)
    inner = inner - V.mH @ (V * diagonal_of(inner).real.unsqueeze(-2))  # the lengths stay 1
    return (solve(V.mH, with_diagonal(inner / _gaps(L).conj(), grad_L) @ V.mH),)


@operator("linalg.eigvals", structural=True)
def eigvals(input: Tensor) -> Tensor:
    if is_tracking(input):
        return eig(input)[0]
    return _general("linalg.eigvals", np.linalg.eigvals, input)[0]


def _singular(A: Tensor, full_matrices: bool, compute_uv: bool, driver: str | None) -> list[Tensor]:
    check_matrices("linalg.svd", A)
    if driver is not None:
        raise RuntimeError(
            "torch.linalg.svd: keyword argument `driver=` is only supported on CUDA inputs with "
            "cuSOLVER backend."
        )
    infos = np.asarray(np.isnan(A._array).any((-2, -1)))
    check_infos("linalg.svd", infos, f"{_NO_CONVERGENCE}contained non-finite values.")
    found = _lapack("linalg.svd", np.linalg.svd, A._array, full_matrices, compute_uv)
    if compute_uv:  # as in PyTorch, it is V that is contiguous
        found[-1] = np.ascontiguousarray(found[-1].mT).mT
    return [*map(wrap, found)]


@operator("linalg.svd", structural=True)
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> Any:
    results = _LinalgSvd(*_singular(A, full_matrices, True, driver))
    return record_jointly(results, "LinalgSvd", (A,), _svd_backward, *results)


def _svd_backward(grads: Grads, needs: Sequence[bool], U: Tensor, S: Tensor, Vh: Tensor) -> Grads:
    """The vectors that only complete a basis are arbitrary, and their gradients are ignored."""
    grad_U, grad_S, grad_Vh = grads
    rank = S.shape[-1]
    U, V = U[..., :rank], Vh[..., :rank, :].mH
    row, column = S.unsqueeze(-2), S.unsqueeze(-1)
    if grad_U is None and grad_Vh is None:
        return (None if grad_S is None else U * grad_S.unsqueeze(-2) @ V.mH,)
    grad_U = U.new_zeros(U.shape) if grad_U is None else grad_U[..., :rank]
    grad_V = V.new_zeros(V.shape) if grad_Vh is None else grad_Vh[..., :rank, :].mH
    within_U, within_V = U.mH @ grad_U, V.mH @ grad_V
    turn_U, turn_V = within_U - within_U.mH, within_V - within_V.mH
    if U._dtype.is_complex:
        _check_phase("svd", diagonal_of(turn_U)._array.imag, -diagonal_of(turn_V)._array.imag)
        if grads[0] is not None and grads[2] is not None:
            phases = diagonal_of(turn_U) / (2 * S)
            grad_S = phases if grad_S is None else grad_S + phases
    inner = with_diagonal((turn_U * row + column * turn_V) / _gaps(S * S), grad_S)
    if U.shape[-2] > rank and grads[0] is not None:
        return ((U @ inner + (grad_U - U @ within_U) / row) @ V.mH,)
    if V.shape[-2] > rank and grads[2] is not None:
        return (U @ (inner @ V.mH + (grad_V - V @ within_V).mH / column),)
    return (U @ inner @ V.mH,)


@operator("linalg.svdvals", structural=True)
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    if is_tracking(A):
        return svd(A, False, driver=driver)[1]
    return _singular(A, False, False, driver)[0]


@operator("svd", structural=True)
def _old_svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> Any:
    if compute_uv:
        U, S, Vh = svd(input, not some)
        return _Svd(U, S, Vh.mH.contiguous())
    S = svdvals(input)
    U, V = (input.new_zeros((*input.shape[:-2], size, size)) for size in input.shape[-2:])
    return _Svd(U, S, V)
